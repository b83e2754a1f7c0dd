// The arguments of system calls that only x86-64 has.
#include <asm/prctl.h>

#include "syscall/kind.h"

namespace sonde::decode {

void add_port_kinds(Kinds& kinds) {
  kinds.add("arch_option",
            choice({NAMED(ARCH_SET_GS), NAMED(ARCH_SET_FS), NAMED(ARCH_GET_FS), NAMED(ARCH_GET_GS),
                    NAMED(ARCH_GET_CPUID), NAMED(ARCH_SET_CPUID), NAMED(ARCH_GET_XCOMP_SUPP),
                    NAMED(ARCH_GET_XCOMP_PERM), NAMED(ARCH_REQ_XCOMP_PERM)}));
  kinds.add("arch_argument",
            kinds.by_argument(0, UINT32_MAX, {{ARCH_GET_FS, ">one_address"}, {ARCH_GET_GS, ">one_address"}},
                              "hex"));
}

}  // namespace sonde::decode
