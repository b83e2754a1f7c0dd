file(GLOB fuzzer_sources CONFIGURE_DEPENDS *.cc)
add_executable(fuzzer ${fuzzer_sources})
join_sources(fuzzer)
target_link_libraries(fuzzer PRIVATE sonde_layers)
# made_up_machine.cc stands in for these.
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer LINKER:--wrap=open,--wrap=glob,--wrap=_ZN5sonde7Tracefs4openEv)
