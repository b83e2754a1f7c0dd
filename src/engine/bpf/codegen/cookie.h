// The layout of a probe's attach cookie, which is the one word that tells a handler which site was hit.
//
// The handler gets the low bits as Input::site. The others are for the code that is generated around it.
#pragma once

#include <cstdint>

namespace sonde::bpf {

// A run of bits in a word.
struct BitField {
  int first;
  int bits;

  constexpr int end() const { return first + bits; }
  constexpr uint64_t largest() const { return (uint64_t{1} << bits) - 1; }
  constexpr uint64_t pack(uint64_t value) const { return value << first; }
  constexpr uint64_t unpack(uint64_t word) const { return word >> first & largest(); }
};

namespace cookie {
constexpr BitField kNumber{0, 51};
// These two hold the EntryShift of an entry probe that has been moved (cheap_entries.h).
constexpr BitField kDistance{kNumber.end(), 5};
constexpr BitField kStackWords{kDistance.end(), 7};
// The handler is to emulate a return (calls/returns.h). This is the sign bit.
constexpr BitField kDoesReturn{kStackWords.end(), 1};
static_assert(kDoesReturn.end() == 64);
}  // namespace cookie

}  // namespace sonde::bpf
