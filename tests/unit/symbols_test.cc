#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "arch/x86_64/symbols/common_instructions.h"
#include "symbols/code/linkage.h"
#include "symbols/symbol_table.h"
#include "system_library.h"

namespace sonde {
namespace {

TEST(Names, CloneSuffixes) {
  const auto split = [](std::string_view symbol) {
    const CloneName name = split_clone_suffix(symbol);
    return std::pair{std::string{name.origin}, name.piece};
  };
  using Split = std::pair<std::string, Piece>;
  EXPECT_EQ(split("f.constprop.0.isra.12"), Split("f", Piece::whole));
  EXPECT_EQ(split("f.part.0.constprop.1"), Split("f", Piece::part));
  EXPECT_EQ(split("f.part.0.cold"), Split("f", Piece::cold));
  EXPECT_EQ(split("main._omp_fn.0"), Split("main._omp_fn.0", Piece::whole));
  EXPECT_EQ(split(".cold"), Split(".cold", Piece::whole));
}

TEST(Names, Demangling) {
  EXPECT_EQ(demangle("_ZN6Parser5parseEPKc", Parameters::omit), "Parser::parse");
  EXPECT_EQ(demangle("_ZN6Parser5parseEPKc", Parameters::show), "Parser::parse(char const*)");
  EXPECT_EQ(demangle("_ZN4core3fmt5write17h0123456789abcdefE", Parameters::omit), "core::fmt::write");
  EXPECT_EQ(demangle("_RNvCs1234_7mycrate3foo", Parameters::omit), "mycrate::foo");
  EXPECT_EQ(demangle("_Znot_mangled", Parameters::omit), "_Znot_mangled");
}

auto fields_of(const Instruction& one) {
  return std::tuple{one.address,
                    one.size,
                    one.flow,
                    one.role,
                    one.target,
                    one.short_form,
                    one.condition,
                    one.base,
                    one.indexed,
                    one.displacement,
                    one.displacement_offset,
                    one.modrm_offset,
                    one.immediate,
                    one.moved_register};
}

// Each opcode with each ModRM byte, after the usual prefixes, and random bytes for the rest.
TEST(CommonInstructions, AreDecodedAsZydisDecodesThem) {
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed): each run tries the same.
  size_t common = 0;
  for (const std::string_view prefix : {"", "\x66", "\xf3", "\x0f", "\x66\x0f", "\xf3\x0f"}) {
    for (uint32_t both = 0; both < 1 << 16; ++both) {
      for (const bool has_rex : {false, true}) {
        std::string bytes{prefix};
        if (has_rex)
          bytes.insert(bytes.end() - (prefix.ends_with('\x0f') ? 1 : 0),
                       static_cast<char>(0x40 | random() % 16));
        bytes += {static_cast<char>(both >> 8), static_cast<char>(both)};
        for (size_t more = random() % 16; more > 0; --more) bytes += static_cast<char>(random());
        Instruction quick;
        Instruction oracle;
        if (!decode_common_instruction(as_bytes(bytes), 0x1000, quick)) continue;
        ++common;
        ASSERT_TRUE(decode_any_instruction(as_bytes(bytes), 0x1000, oracle))
            << testing::PrintToString(as_bytes(bytes));
        ASSERT_EQ(fields_of(quick), fields_of(oracle)) << testing::PrintToString(as_bytes(bytes));
      }
    }
  }
  EXPECT_GT(common, 100'000U);
}

TEST(EhFrame, AgreesWithLibdwOnEveryRowOfLibc) {
  const ElfFile libc = open_system_library("libc.so.6");
  const EhFrame frames{libc};
  const std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)> oracle{dwarf_getcfi_elf(libc.handle()),
                                                               dwarf_cfi_end};
  ASSERT_GT(frames.entries().size(), 2000U);
  for (const FrameEntry& entry : frames.entries()) {
    const std::vector<FrameRow> rows = frames.rows(entry);
    ASSERT_FALSE(rows.empty());
    for (size_t i = 0; i < rows.size() && rows[i].address < entry.end; ++i) {
      for (const uint64_t address :
           {rows[i].address, (i + 1 < rows.size() ? rows[i + 1].address : entry.end) - 1}) {
        Dwarf_Frame* frame = nullptr;
        ASSERT_EQ(dwarf_cfi_addrframe(oracle.get(), address, &frame), 0) << address;
        const std::unique_ptr<void, void (*)(void*)> owner{frame, std::free};
        Dwarf_Op* rule = nullptr;
        size_t length = 0;
        ASSERT_EQ(dwarf_frame_cfa(frame, &rule, &length), 0);
        if (length == 1 && rule->atom == DW_OP_bregx) {
          ASSERT_EQ(std::pair(rule->number, rule->number2),
                    (std::pair<uint64_t, uint64_t>(rows[i].cfa_register, rows[i].cfa_offset)));
        } else {
          ASSERT_EQ(rows[i].cfa_register, FrameRow::kExpression) << address;
        }
      }
    }
  }
}

TEST(Ifunc, CandidatesIncludeWhatTheLoaderChose) {
  const std::unique_ptr<ObjectCode> libc = ObjectCode::read_alone(open_system_library("libc.so.6"));
  const auto implementations = ifunc_implementations(*libc);
  void* handle = ::dlopen("libc.so.6", RTLD_NOW);
  for (const char* name : {"strlen", "memcpy", "memchr", "strcmp"}) {
    void* chosen = ::dlsym(handle, name);
    Dl_info object{};
    ASSERT_NE(::dladdr(chosen, &object), 0);
    const CodeUnit* unit = libc->unit_at(static_cast<char*>(chosen) - static_cast<char*>(object.dli_fbase));
    ASSERT_NE(unit, nullptr);
    EXPECT_EQ(std::ranges::count(implementations.at(libc->index_of(*unit)), name), 1) << name;
  }
}

TEST(SymbolTable, OfSeveralNamesThePublicOneIsShown) {
  const ElfFile libc = open_system_library("libc.so.6");
  const SymbolTable table{libc, nullptr};
  const std::vector<Symbol> symbols = libc.symbols(SHT_DYNSYM);
  for (const auto& [inner, shown] : {std::pair{"__libc_malloc", "malloc"}, {"__getpid", "getpid"}}) {
    const auto alias = std::ranges::find(symbols, inner, &Symbol::name);
    ASSERT_NE(alias, symbols.end()) << inner;
    EXPECT_EQ(table.find(alias->address)->name, shown);
  }
}

Instruction decoded(std::initializer_list<uint8_t> bytes) {
  return decode_instructions({bytes.begin(), bytes.size()}, 0x1000).at(0);
}

TEST(Instruction, OperandsAndRoles) {
  EXPECT_EQ(decoded({0x83, 0x3d, 0x10, 0, 0, 0, 0x2a}).memory_address(),
            0x1017U);                                                          // cmp dword [rip + 16], 42
  EXPECT_EQ(decoded({0x75, 0xfe}).target, 0x1000U);                            // jne to itself
  EXPECT_EQ(decoded({0x48, 0x8b, 0x04, 0x24}).base, Base::rsp);                // mov rax, [rsp]
  EXPECT_EQ(decoded({0x49, 0x8b, 0x04, 0x24}).base, Base::other);              // mov rax, [r12]
  EXPECT_EQ(decoded({0xc5, 0xf8, 0x10, 0x04, 0x24}).base, Base::rsp);          // vmovups xmm0, [rsp]
  EXPECT_EQ(decoded({0xc4, 0xc1, 0x78, 0x10, 0x04, 0x24}).base, Base::other);  // vmovups xmm0, [r12]
  EXPECT_EQ(decoded({0x48, 0x8b, 0x27}).role, Role::load_stack);               // mov rsp, [rdi]
  EXPECT_EQ(decoded({0x48, 0x83, 0xec, 0x18}).immediate, -24);                 // sub rsp, 24
  EXPECT_EQ(decoded({0xf0, 0x48, 0x83, 0x0c, 0x24, 0}).role, Role::fence);     // lock or qword [rsp], 0
  EXPECT_EQ(decoded({0xff, 0x28}).role, Role::unmovable);                      // jmp far [rax]
  EXPECT_EQ(decoded({0xe3, 0x02}).role, Role::unmovable);                      // jrcxz
}

}  // namespace
}  // namespace sonde
