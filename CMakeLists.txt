cmake_minimum_required(VERSION 3.25)
project(sonde VERSION 0.1.0 LANGUAGES C CXX ASM)

option(SONDE_WERROR "Treat warnings as errors" OFF)
option(SONDE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(SONDE_UNITY "Compile each folder as one file: quicker from cold, slower to rebuild" OFF)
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
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${SONDE_WERROR}>>:-Werror>")
include_directories(src)

include(cmake/dependencies.cmake)
include(cmake/unity.cmake)

if(SONDE_SANITIZE)
  include(cmake/sanitize.cmake)
else()
  add_subdirectory(src/agent)
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER library_sources EXCLUDE REGEX "/src/(agent|cli|format/parquet/module)/[^/]*$")
# That build is only for the unit tests and the fuzzers, which link none of these.
if(SONDE_SANITIZE)
  foreach(unused
      "engine/(bpf|ftrace)/" "engine/patch/(agent_channel|agent_file|patch_engine|plan_service)"
      "engine/patch/sampling/(call_sampler|interrupt|perf_ticks|sampled_object|sampled_program|stack_|task_folder)" "engine/ptrace/s" "format/(perf|tracedat)/writer"
      "format/json/reports" "capture/([a-z]+_run|call_[a-z]+|checkup|exec_watch|perf_counts|pro[a-z_]+)[.]"
      "capture/(kernel_graph|named_places|record_merger|run_loop|sample)" "ir/syscall_" "kernel/trials"
      "probe/(bare_names|listing|named/(events|fetch|source|[a-z]+_code))" "target/preloading"
      "script/(kernel/|run/(evaluator|globals|on_globals))" "view/(browser|callers|graph|listing|comparison|event_page|flame|page)"
      "format/(parquet|perfetto)/" "format/[a-z]+/comparison" "model/(comparison|flame|event_rows)")
    list(FILTER library_sources EXCLUDE REGEX "/src/${unused}")
  endforeach()
endif()
include(cmake/embedded_files.cmake)
embed_files(script_library src/script/library/*.stp src/script/library/*.stpm)
embed_files(page_files src/view/page/page.* src/view/page/*.js)
add_library(sonde_core STATIC ${library_sources} ${script_library} ${page_files})
compile_by_folder(sonde_core)
target_link_libraries(sonde_core PUBLIC sonde_dependencies)
target_compile_options(sonde_core PRIVATE ${coverage_options})
if(TARGET sonde_agent)
  target_sources(sonde_core PRIVATE src/engine/patch/agent_image.S)
  add_dependencies(sonde_core sonde_agent)
endif()
set(common_headers algorithm array chrono deque functional map memory optional set span string variant vector
  absl/container/flat_hash_map.h fmt/core.h)
list(TRANSFORM common_headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
target_precompile_headers(sonde_core PUBLIC ${common_headers})
set(agent_file ${PROJECT_BINARY_DIR}/src/agent/libsonde_agent.so)
set_source_files_properties(src/engine/patch/agent_image.S PROPERTIES
  COMPILE_DEFINITIONS "AGENT_FILE=\"${agent_file}\""
  OBJECT_DEPENDS ${agent_file})

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cc)
add_executable(sonde ${cli_sources})
compile_by_folder(sonde)
target_link_libraries(sonde PRIVATE sonde_core CLI11::CLI11)
# Parsing options takes much code and little time.
target_compile_options(sonde PRIVATE $<$<CONFIG:Release>:-Os>)
target_link_options(sonde PRIVATE -Wl,--as-needed)
target_compile_definitions(sonde PRIVATE "SONDE_VERSION=\"${PROJECT_VERSION}\"")

include(cmake/parquet.cmake)
include(GNUInstallDirs)
include(cmake/install.cmake)

if(SONDE_TESTS)
  add_subdirectory(tests/unit EXCLUDE_FROM_ALL)
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
  file(GLOB comparison_sources CONFIGURE_DEPENDS tests/compare_engines/*.cc)
  add_executable(compare_engines EXCLUDE_FROM_ALL ${comparison_sources})
  target_link_libraries(compare_engines PRIVATE sonde_core)
endif()
