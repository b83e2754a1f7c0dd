cmake_minimum_required(VERSION 3.25)
project(sonde VERSION 0.1.0 LANGUAGES C CXX ASM)

option(SONDE_WERROR "Treat warnings as errors" OFF)
option(SONDE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(SONDE_TESTS "Define the unit tests, which the target unit_tests builds" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE)
  # Without these settings, ccache keeps nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fpch-preprocess>")
endif()

add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>"
  # GCC 12 sees overlapping copies in std::string where there are none (its bug 105329).
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>"
  # GCC collects its garbage less often, which saves a tenth of its time and changes no code.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=524288>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${SONDE_WERROR}>>:-Werror>")

set(port ${PROJECT_SOURCE_DIR}/src/arch/${CMAKE_SYSTEM_PROCESSOR})
if(NOT IS_DIRECTORY ${port})
  message(FATAL_ERROR "sonde has no port for ${CMAKE_SYSTEM_PROCESSOR}; src/arch/README.md says what one supplies")
endif()
include_directories(src ${port})

include(cmake/dependencies.cmake)
include(cmake/embedded_files.cmake)
include(cmake/unity.cmake)
if(SONDE_SANITIZE)
  include(cmake/sanitize.cmake)
else()
  add_subdirectory(src/agent)
  set(agent_file ${PROJECT_BINARY_DIR}/src/agent/libsonde_agent.so)
endif()
include(cmake/layers.cmake)

# In the order of the table in docs/architecture.md. Each may use those before it.
add_layers(base symbols model kernel syscall target probe ir script
  engine/perf engine/patch engine/bpf engine/ftrace engine/ptrace engine/script
  capture format recording view)

embed_files(script_library src/script/library/*.stp src/script/library/*.stpm ${port}/script/*.stp)
embed_files(page_files src/view/page/page.* src/view/page/*.js)
target_sources(sonde_script PRIVATE ${script_library})
target_sources(sonde_view PRIVATE ${page_files})
target_sources(sonde_engine_patch PRIVATE src/engine/patch/agent_image.S)
set_source_files_properties(src/engine/patch/agent_image.S PROPERTIES
  COMPILE_DEFINITIONS "AGENT_FILE=\"${agent_file}\""
  OBJECT_DEPENDS ${agent_file})

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.cc)
add_executable(sonde ${cli_sources})
join_sources(sonde)
target_link_libraries(sonde PRIVATE sonde_layers CLI11::CLI11)
# Parsing options takes much code and little time.
target_compile_options(sonde PRIVATE $<$<CONFIG:Release>:-Os>)
target_precompile_headers(sonde PRIVATE ${common_headers})
target_link_options(sonde PRIVATE -Wl,--as-needed)
target_compile_definitions(sonde PRIVATE "SONDE_VERSION=\"${PROJECT_VERSION}\"")

include(cmake/parquet.cmake)
include(GNUInstallDirs)
include(cmake/install.cmake)

if(SONDE_TESTS)
  add_subdirectory(tests/unit EXCLUDE_FROM_ALL)
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
  file(GLOB comparison_sources CONFIGURE_DEPENDS tests/compare_engines/*.cc tests/support/*.cc)
  add_executable(compare_engines EXCLUDE_FROM_ALL ${comparison_sources})
  target_link_libraries(compare_engines PRIVATE sonde_layers)
endif()
