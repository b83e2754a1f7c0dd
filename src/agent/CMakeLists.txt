# The agent runs inside other people's programs, between any two of their instructions. So it links
# nothing, exports nothing, and leaves vector and x87 registers alone.
file(GLOB_RECURSE agent_sources CONFIGURE_DEPENDS *.cc ${port}/agent/*.S)
add_library(sonde_agent MODULE ${agent_sources})
target_compile_options(sonde_agent PRIVATE
  -O2 -fvisibility=hidden -fno-exceptions -fno-rtti -fno-stack-protector -fcf-protection=none -fno-builtin
  -ftls-model=initial-exec -fno-sanitize=all -fno-threadsafe-statics -mgeneral-regs-only -fasynchronous-unwind-tables
  -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
target_link_options(sonde_agent PRIVATE
  -nostdlib -fuse-ld=bfd -Wl,-z,norelro,-z,now,-z,defs,-z,noexecstack,-z,separate-code,--eh-frame-hdr,--strip-debug
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map -Wl,-T,${CMAKE_CURRENT_SOURCE_DIR}/image.ld)
set_target_properties(sonde_agent PROPERTIES LINKER_LANGUAGE C LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/image.ld)
