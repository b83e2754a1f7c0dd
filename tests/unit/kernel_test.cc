#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/perf_event.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "base/random.h"
#include "kernel/cpus.h"
#include "kernel/events/event_format.h"
#include "kernel/perf/pmu.h"
#include "port/machine.h"
#include "probe/kernel_functions.h"
#include "probe/named/definition.h"
#include "property.h"
#include "symbols/code/calling_convention.h"

namespace sonde {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

// The sysfs of a machine with three kinds of core, one of them offline, and two memory controllers.
class PmuTest : public testing::Test {
 protected:
  PmuTest() {
    for (const auto& [name, text] : std::initializer_list<std::pair<const char*, const char*>>{
             {"cpu_core/type", "4"},
             {"cpu_core/cpus", "0-1"},
             {"cpu_core/format/event", "config:0-7,32-35"},
             {"cpu_core/format/umask", "config:8-15"},
             {"cpu_core/format/edge", "config:18"},
             {"cpu_core/format/ldlat", "config1:0-15"},
             {"cpu_core/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"},
             {"cpu_atom/type", "10"},
             {"cpu_atom/cpus", "2-3"},
             {"cpu_lowpower/type", "11"},
             {"cpu_lowpower/cpus", ""},
             {"uncore_imc_0/type", "20"},
             {"uncore_imc_0/cpumask", "0"},
             {"uncore_imc_0/events/reads", "config=4"},
             {"uncore_imc_0/events/reads.scale", "6.103515625e-5"},
             {"uncore_imc_0/events/reads.unit", "MiB"},
             {"uncore_imc_1/type", "21"},
             {"uncore_imc_1/events/reads", "config=4"}}) {
      fs::create_directories((root_ / name).parent_path());
      std::ofstream{root_ / name} << text << "\n";
    }
  }
  ~PmuTest() override { fs::remove_all(root_); }

  fs::path root_ = fs::temp_directory_path() / ("sonde-" + random_hex(8));
  Pmus pmus_{root_};
};

TEST_F(PmuTest, TermsGoToTheirBits) {
  EXPECT_THAT(pmus_.counters("cpu_core", "event=0x13c,umask=2,edge")->front().config,
              ElementsAre(0x10004023c, 0, 0));
  EXPECT_THAT(pmus_.counters("cpu_core", "mem-loads,ldlat=30")->front().config, ElementsAre(0x1cd, 30, 0));
  EXPECT_EQ(pmus_.counters("cpu_core", "event=1,name=mine")->front().name, "mine");
  EXPECT_THAT(pmus_.counters("cpu_core", "umask=256").error().message, HasSubstr("which has 8 bits"));
  EXPECT_THAT(pmus_.counters("cpu_core", "umsak=1").error().message, HasSubstr("did you mean umask?"));
}

TEST_F(PmuTest, ANameCoversNumberedInstances) {
  const std::vector<Counter> counters = *pmus_.counters("imc", "reads");
  ASSERT_EQ(counters.size(), 2);
  EXPECT_EQ(counters[1].type, 21);
  EXPECT_EQ(counters[0].scale, 64.0 / (1 << 20));
  EXPECT_EQ(counters[0].unit, "MiB");
  EXPECT_TRUE(counters[0].per_package);
}

TEST_F(PmuTest, EachKindOfCoreCountsForItself) {
  const std::vector<Counter> both = pmus_.for_each_kind_of_core(find_generic_counter("instructions").value());
  ASSERT_EQ(both.size(), 2);
  EXPECT_EQ(both[1].config[0], uint64_t{10} << 32 | PERF_COUNT_HW_INSTRUCTIONS);
  EXPECT_THAT(both[1].cpus, ElementsAre(2, 3));
  EXPECT_EQ(pmus_.for_each_kind_of_core(find_generic_counter("cs").value()).size(), 1);
}

TEST_F(PmuTest, AKindOfCoreTakesGenericNames) {
  const Counter cycles = pmus_.counters("cpu_atom", "cycles")->front();
  EXPECT_EQ(cycles.type, PERF_TYPE_HARDWARE);
  EXPECT_EQ(cycles.config[0], uint64_t{10} << 32 | PERF_COUNT_HW_CPU_CYCLES);
  EXPECT_EQ(cycles.quantity, Quantity::cycles);
  const Counter loads = pmus_.counters("cpu_core", "LLC-loads")->front();
  EXPECT_EQ(loads.type, PERF_TYPE_HW_CACHE);
  EXPECT_EQ(loads.config[0], uint64_t{4} << 32 | PERF_COUNT_HW_CACHE_LL);
  const Counter raw = pmus_.counters("cpu_atom", "r1a")->front();
  EXPECT_EQ(raw.type, 10);
  EXPECT_EQ(raw.config[0], 0x1a);
  EXPECT_FALSE(pmus_.counters("uncore_imc_0", "cycles"));
  EXPECT_FALSE(pmus_.counters("cpu_core", "task-clock"));
}

TEST(Counters, CacheAndRawEncodings) {
  EXPECT_EQ(
      find_generic_counter("dtlb-store-miss").value().config[0],
      PERF_COUNT_HW_CACHE_DTLB | PERF_COUNT_HW_CACHE_OP_WRITE << 8 | PERF_COUNT_HW_CACHE_RESULT_MISS << 16);
  EXPECT_EQ(find_generic_counter("r01c2").value().config[0], 0x1c2);
  EXPECT_FALSE(find_generic_counter("read"));
}

TEST(Counters, NoneHasAnEmptyName) { EXPECT_FALSE(find_generic_counter("")); }

TEST(Cpus, AListReadsBack) {
  check_property([](const std::set<uint8_t>& cpus) {
    RC_PRE(!cpus.empty());
    std::string list;
    for (const int cpu : cpus) list = fmt::format("{0}-{0},{1}{0},", cpu, list);
    list.pop_back();
    RC_ASSERT(*parse_cpu_list(list) == std::vector<int>(cpus.begin(), cpus.end()));
  });
  EXPECT_THAT(parse_cpu_list("0,3-1").error().message, testing::EndsWith("  0,3-1\n    ^"));
}

TEST(EventFormat, FieldsAreReadThoughThePrintFormatIsUnknown) {
  const auto fields = parse_event_fields(
      "name: e\nID: 1\nformat:\n\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
      "\tfield:const char * buf;\toffset:8;\tsize:8;\tsigned:0;\n"
      "\tfield:__data_loc char[] text;\toffset:16;\tsize:4;\tsigned:1;\n\n"
      "print fmt: \"%s\", __helper_of_the_future(REC->buf, {1})\n");
  ASSERT_TRUE(fields);
  ASSERT_EQ(fields->size(), 2);
  EXPECT_EQ((*fields)[0].declaration(), "const char *buf");
  EXPECT_EQ((*fields)[1].declaration(), "char text[]");
}

TEST(KernelFunctions, ANameCoversClonesButNotColdBlocksOrPadding) {
  const KernelSymbols symbols{
      "ffffffff81000000 T __pfx_work\nffffffff81000010 t work.isra.0\nffffffffc0002000 t "
      "work.part.0\t[ext4]\n"
      "ffffffff81000090 t work.cold\nffffffff82000000 D work\nffffffffc0001000 t work\t[bpf]\n"
      "ffffffff81000100 T vmalloc_noprof\nffffffff81000200 T __x64_sys_newstat\n"};
  std::vector<std::string> found;
  for (const KernelSymbol* symbol : match_kernel_functions(symbols, "*work"))
    found.push_back(fmt::format("{} {}", symbol->name, symbol->module));
  EXPECT_THAT(found, ElementsAre("work.isra.0 ", "work.part.0 ext4"));
  EXPECT_THAT(kernel_successors(symbols, "vmalloc"), ElementsAre("vmalloc_noprof"));
  EXPECT_THAT(kernel_successors(symbols, "sys_stat"), ElementsAre("__x64_sys_newstat"));
}

// Type N is a structure of N bytes, and type 0 a function that takes and returns those of `sizes`.
class Sized : public TypeSource {
 public:
  Sized(uint64_t result, std::vector<uint64_t> sizes) : result_(result), sizes_(std::move(sizes)) {}
  TypeFacts facts_of(uint64_t id) const override {
    return id == 0 ? TypeFacts{TypeKind::function, {}, 0, false, {*this, result_}}
                   : TypeFacts{TypeKind::structure, "s", id};
  }
  std::vector<Member> members_of(uint64_t id) const override {
    std::vector<Member> parameters;
    if (id != 0) return parameters;
    parameters.reserve(sizes_.size());
    for (const uint64_t size : sizes_) parameters.push_back({"p", {*this, size}});
    return parameters;
  }

  std::vector<std::string> places() const {
    std::vector<std::string> texts;
    for (const Variable& parameter : parameters_at_entry({*this, 0})) {
      const Place& place = *parameter.place;
      texts.push_back(fmt::format("{}{}", register_name(place.number),
                                  place.loads.empty() ? "" : fmt::format("+{}", place.loads[0])));
    }
    return texts;
  }

 private:
  uint64_t result_;
  std::vector<uint64_t> sizes_;
};

TEST(CallingConvention, StructuresByValue) {
  EXPECT_THAT(Sized(8, {4, 16, 24, 8, 8, 16, 1, 8}).places(),
              ElementsAre("di", "si", "sp+8", "cx", "r8", "sp+32", "r9", "sp+48"));
  EXPECT_THAT(Sized(24, {8}).places(), ElementsAre("si"));
}

// Type 0 is a function of one union, which has a hundred of the next, and so on down to an integer.
class NestedUnions : public TypeSource {
  TypeFacts facts_of(uint64_t id) const override {
    return {id == 0 ? TypeKind::function : id < 8 ? TypeKind::union_type : TypeKind::integer, "u", 8};
  }
  std::vector<Member> members_of(uint64_t id) const override {
    return std::vector<Member>(id == 0 ? 1 : 100, Member{"m", Type{*this, id + 1}});
  }
};

TEST(CallingConvention, AVastTypeIsNotSearchedWhole) {
  const NestedUnions types;
  EXPECT_FALSE(parameters_at_entry({types, 0}).front().place);
}

TEST(Definitions, Parts) {
  const named::Definition one =
      named::parse_definitions("g:e=Parser::parse(int, char)@c++/p.cc:12 a->b  x=%di:u32")->front();
  EXPECT_EQ(std::tie(one.group, one.event, one.probe.name, one.file),
            std::tuple("g", "e", "Parser::parse(int, char)", "c++/p.cc"));
  EXPECT_EQ(one.line, 12);
  EXPECT_THAT(one.arguments, ElementsAre("a->b", "x=%di:u32"));
  const std::vector<named::Definition> several =
      *named::parse_definitions("user:./a+b@c:operator+%return,kernel:f+0x10,main.work:3");
  ASSERT_EQ(several.size(), 3);
  EXPECT_EQ(std::tie(several[0].probe.object, several[0].probe.name, several[0].probe.on_return),
            std::tuple("./a+b@c", "operator+", true));
  EXPECT_EQ(several[1].offset, 16);
  EXPECT_EQ(several[2].probe.name, "main.work");
}

TEST(Definitions, AnyTextParsesOrGetsACaret) {
  check_property([] {
    const auto pieces = *rc::gen::container<std::vector<std::string>>(
        rc::gen::element<std::string>("f", "a.c", "user", "usdt", "kernel", ":", "::", "+", "4", "@",
                                      "%return", "%", "=", " ", ",", "(", ")", "/", "operator", ";"));
    std::string text;
    for (const std::string& piece : std::span{pieces}.first(std::min<size_t>(pieces.size(), 8)))
      text += piece;
    const auto parsed = named::parse_definitions(text);
    RC_ASSERT((parsed ? !parsed->empty() : parsed.error().message.ends_with('^')));
  });
}

// In Debian's 6.12, code ends 36 MB after _text, and the first BPF program is just past 0xffffffffc0000000.
TEST(KernelImage, HoldsNoGeneratedCodeWhereverItIsLoaded) {
  for (uint64_t start = 0xffffffff81000000; start <= 0xffffffffbcc00000; start += 2 << 20) {
    EXPECT_GT(port::room_of_kernel_image(start), 0x23df724U) << std::hex << start;
    EXPECT_LE(start + port::room_of_kernel_image(start), 0xffffffffc0000650) << std::hex << start;
  }
}

}  // namespace
}  // namespace sonde
