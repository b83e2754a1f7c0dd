#include <array>

#include "kernel/events/event_types.h"

#include <traceevent/event-parse.h>

#include "kernel/events/record_layout.h"
#include "property.h"

// Null without the sanitizer.
extern "C" [[gnu::weak]] void __lsan_disable();
extern "C" [[gnu::weak]] void __lsan_enable();

namespace sonde {
namespace {

constexpr std::string_view kFields = R"(name: sample
ID: 9
format:
	field:unsigned short common_type;	offset:0;	size:2;	signed:0;
	field:unsigned char common_flags;	offset:2;	size:1;	signed:0;
	field:unsigned char common_preempt_count;	offset:3;	size:1;	signed:0;
	field:int common_pid;	offset:4;	size:4;	signed:1;

	field:int small;	offset:8;	size:4;	signed:1;
	field:u16 tiny;	offset:12;	size:2;	signed:0;
	field:unsigned long large;	offset:16;	size:8;	signed:0;
	field:__u8 address[16];	offset:24;	size:16;	signed:0;
	field:__data_loc char[] name;	offset:40;	size:4;	signed:0;

print fmt: )";
constexpr size_t kRecordSize = 64;

std::string by_sonde(const std::string& printing, Bytes record, bool is_compatible, bool big_endian = false) {
  EventTypes types;
  types.tables().is_compatible = is_compatible;
  types.add_format("test", std::string{kFields} + printing + "\n");
  TextBuffer out;
  types.find(9)->write(out, {record, big_endian}, types.tables());
  return std::string{out.text()};
}

std::string by_library(const std::string& printing, std::vector<uint8_t> bytes, bool big_endian) {
  const std::unique_ptr<tep_handle, void (*)(tep_handle*)> library{tep_alloc(), tep_free};
  const std::string format = std::string{kFields} + printing + "\n";
  tep_set_long_size(library.get(), 8);
  tep_set_file_bigendian(library.get(), big_endian ? TEP_BIG_ENDIAN : TEP_LITTLE_ENDIAN);
  tep_parse_event(library.get(), format.data(), format.size(), "test");
  tep_record record{.size = static_cast<int>(bytes.size()), .data = bytes.data()};
  trace_seq out{};
  trace_seq_init(&out);
  tep_print_event(library.get(), &out, &record, "%s", TEP_PRINT_INFO);
  std::string text{out.buffer, out.len};
  trace_seq_destroy(&out);
  return text;
}

TEST(RecordLayout, FieldsAreAsTheLibraryReadsThem) {
  std::string text{kFields.substr(0, kFields.rfind("\nprint"))};
  for (const char* declaration :
       {"const char * text", "char comm[16]", "char comm[TASK_COMM_LEN]", "unsigned long caller[]",
        "u32 buf[]", "__u8 saddr[sizeof(struct sockaddr_in6)]", "unsigned long args[2]",
        "__data_loc u32[] words", "__data_loc unsigned long[] mask", "__rel_loc char[] name",
        "__data_loc cpumask_t cpus", "void *where", "const char __attribute__((user)) * path",
        "enum side side", "long long debt", "s16 levels[8]"})
    text += fmt::format("\tfield:{};\toffset:48;\tsize:16;\tsigned:1;\n", declaration);
  const std::vector<RecordField> fields = parse_layout(text, 8).value().fields;

  text += "\nprint fmt: \"\"\n";
  const std::unique_ptr<tep_handle, void (*)(tep_handle*)> library{tep_alloc(), tep_free};
  tep_set_long_size(library.get(), 8);
  tep_event* event = nullptr;
  // The library leaks where an array's length is no number.
  if (__lsan_disable != nullptr) __lsan_disable();
  const tep_errno parsed = tep_parse_format(library.get(), &event, text.data(), text.size(), "test");
  if (__lsan_enable != nullptr) __lsan_enable();
  ASSERT_EQ(parsed, 0);
  const tep_format_field* theirs = event->format.fields;
  ASSERT_EQ(std::ssize(fields), event->format.nr_fields);
  for (const RecordField& ours : fields) {
    const auto has = [&](unsigned long flag) { return (theirs->flags & flag) != 0; };
    EXPECT_EQ(
        std::tuple(ours.name, ours.offset, ours.size, ours.element_size, ours.is_signed, ours.is_array,
                   ours.is_text, ours.is_dynamic, ours.is_relative, ours.is_long, ours.is_pointer),
        std::tuple(theirs->name, static_cast<uint32_t>(theirs->offset), static_cast<uint32_t>(theirs->size),
                   std::clamp(theirs->elementsize, 1U, 8U), has(TEP_FIELD_IS_SIGNED), has(TEP_FIELD_IS_ARRAY),
                   has(TEP_FIELD_IS_STRING), has(TEP_FIELD_IS_DYNAMIC), has(TEP_FIELD_IS_RELATIVE),
                   has(TEP_FIELD_IS_LONG), has(TEP_FIELD_IS_POINTER)));
    theirs = theirs->next;
  }
}

std::vector<uint8_t> random_record(bool big_endian) {
  auto bytes = *rc::gen::container<std::vector<uint8_t>>(
      kRecordSize,
      rc::gen::weightedOneOf<uint8_t>(
          {{1, rc::gen::just<uint8_t>(0)}, {2, rc::gen::resize(100, rc::gen::arbitrary<uint8_t>())}}));
  const std::string_view start = big_endian ? std::string_view{"\0\x09", 2} : std::string_view{"\x09\0", 2};
  const std::string_view name =
      big_endian ? std::string_view{"\0\x06\0\x2cgarth\0", 10} : std::string_view{"\x2c\0\x06\0garth\0", 10};
  std::ranges::copy(start, bytes.begin());
  std::ranges::copy(name, bytes.begin() + 40);
  return bytes;
}

TEST(EventTypes, PrintAsTheLibraryDoes) {
  const std::vector<std::string> formats{
      R"("%d %u %x %hd %hhu %5d|%-7d|%08x %#x %#o %X", REC->small, REC->small, REC->small, REC->tiny, REC->tiny, REC->tiny, REC->tiny, REC->tiny, REC->tiny, REC->tiny, REC->small)",
      R"("%ld %lu %016lx %llx %p %ps 100%% %*d %.5u", REC->large, REC->large, REC->large, REC->large, (void *)REC->large, (void *)REC->large, 9, REC->tiny, REC->tiny)",
      R"("%s|%10s|%-10s|%.3s", __get_str(name), __get_str(name), __get_str(name), __get_str(name))",
      R"("%u,%u %lu %d", ((unsigned int) ((REC->small) >> 20)), (u8)(REC->small & ((1U << 20) - 1)), REC->large / 1000 + REC->tiny * 3, !REC->tiny)",
      R"("%s%s", REC->tiny & 1 ? "odd" : "even", (REC->small > 5) && !(REC->tiny & 2) ? __get_str(name) : "")",
      R"("%s %s", __print_flags(REC->tiny, "|", { 3, "AB" }, { 1, "A" }, { (1 << 4), "E" }), __print_symbolic(REC->tiny & 3, { 0, "none" }, { 2, "two" }))",
      R"("%s %s %d", __print_hex(REC->address, 5), __print_hex_str(REC->address, 3), REC->address[7])",
      R"("%pI6 %pU", REC->address, REC->address)"};
  check_property([&](bool big_endian) {
    const std::vector<uint8_t> record = random_record(big_endian);
    for (const std::string& format : formats)
      RC_ASSERT(by_sonde(format, record, true, big_endian) == by_library(format, record, big_endian));
  });
}

TEST(EventTypes, ComputeAsCDoesWhereTheLibraryDoesNot) {
  std::vector<uint8_t> record(kRecordSize);
  const int32_t small = -40;
  std::memcpy(&record[8], &small, sizeof small);
  EXPECT_EQ(by_sonde(R"("%s %lld %d", REC->small < 0 ? "below" : "above", (s64)REC->small, REC->small / 4)",
                     record, false),
            "below -40 -10");
  EXPECT_EQ(by_sonde(R"("%s", __print_symbolic(REC->small, { -40, "cold" }))", record, false), "cold");
  EXPECT_EQ(by_sonde(R"("%lu %p", REC->large / REC->tiny, vmemmap_base + REC->large)", record, false), "? ?");
}

// The compiler is the oracle.
#define EXPECT_AS_IN_C(expression)                                               \
  RC_ASSERT(by_sonde("\"%lld\", (long long)(" #expression ")", record, false) == \
            std::to_string(static_cast<long long>(expression)))

TEST(EventTypes, KeepToCsPrecedence) {
  check_property([](int16_t small, uint16_t tiny, uint64_t large) {
    const struct {
      int small;
      uint16_t tiny;
      uint64_t large;
    } fields{small, tiny, large}, *REC = &fields;
    std::vector<uint8_t> record(kRecordSize);
    std::memcpy(&record[8], REC, sizeof fields);
    EXPECT_AS_IN_C(REC->small - REC->tiny - 3 * (REC->small + 2));
    EXPECT_AS_IN_C(REC->large / 10 / 3 % (REC->tiny + 1));
    EXPECT_AS_IN_C(REC->small & (REC->tiny | 4));
    EXPECT_AS_IN_C(REC->small > 5 && REC->tiny != 0 ? REC->small + 1 : -REC->tiny - 1);
    EXPECT_AS_IN_C(1 + (REC->tiny & 1 ? REC->small >> 2 : (int)REC->large) / 2);
    EXPECT_AS_IN_C((unsigned char)~REC->small * sizeof(int) + !REC->tiny + 'a');
  });
}

TEST(EventTypes, WriteAddresses) {
  std::vector<uint8_t> record(kRecordSize);
  std::ranges::copy(std::array<uint8_t, 8>{2, 0, 1, 187, 10, 0, 0, 7}, record.begin() + 24);
  EXPECT_EQ(by_sonde(R"("%pI4 %pM %pISpc", REC->address, REC->address, REC->address)", record, false),
            "2.0.1.187 02:00:01:bb:0a:00 10.0.0.7:443");
}

TEST(EventTypes, TakeWhatTheLibraryCannotParse) {
  std::vector<uint8_t> record(kRecordSize);
  record[40] = 44;
  record[42] = 2;
  record[44] = 'a';
  EXPECT_EQ(by_sonde("\"%d\t%s\", REC->tiny, __print_dynamic_array(name, 1)", record, false),
            "0\t{0x61,0x0}");
}

TEST(EventTypes, ShowTheFieldsOfAFormatThatCallsTheKernel) {
  EXPECT_EQ(by_sonde(R"("%u", jiffies_to_msecs(REC->large))", std::vector<uint8_t>(24), false),
            "small=0 tiny=0 large=0x0 address= name=");
}

}  // namespace
}  // namespace sonde
