# Most of the time that a source takes to compile goes to the libraries' templates, and neighbouring sources use much
# the same ones. So a small library is compiled as one file, and a large one as a file for each folder, which halves a
# build from cold. The price is that private names must differ among the sources that are joined.
#
# A source that has been edited since this build folder was made is compiled alone, so that it rebuilds quickly. That
# would hide a clash of names, so a strict build, such as CI's, joins every source.
set(first_configured ${PROJECT_BINARY_DIR}/first-configured)
if(NOT EXISTS ${first_configured})
  file(TOUCH ${first_configured})
endif()
set(most_bytes_of_a_small_library 180000)

function(join_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  # The fuzzers replace a function of this one, which the linker can do only between files.
  list(FILTER sources EXCLUDE REGEX "/src/kernel/tracefs.cc$")
  set(bytes 0)
  foreach(source IN LISTS sources)
    file(SIZE ${source} size)
    math(EXPR bytes "${bytes} + ${size}")
  endforeach()
  foreach(source IN LISTS sources)
    set(group all)
    if(bytes GREATER most_bytes_of_a_small_library)
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE folder)
      cmake_path(GET folder PARENT_PATH folder)
      string(MAKE_C_IDENTIFIER ${folder} group)
    endif()
    if(SONDE_WERROR OR ${first_configured} IS_NEWER_THAN ${source})
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
