# Most of the time that a source takes to compile goes to the libraries' templates, and the sources of one folder use
# much the same ones. So each folder is compiled as one file, which takes well under half as long from cold. The price is
# that private names must differ within a folder.
#
# A source that has been edited since this build folder was made is compiled alone, so that it rebuilds quickly.
set(first_configured ${PROJECT_BINARY_DIR}/first-configured)
if(NOT EXISTS ${first_configured})
  file(TOUCH ${first_configured})
endif()

function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  # The fuzzers replace a function of this one, which the linker can do only between files.
  list(FILTER sources EXCLUDE REGEX "/src/kernel/tracefs.cc$")
  foreach(source IN LISTS sources)
    if(${first_configured} IS_NEWER_THAN ${source})
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE folder)
      cmake_path(GET folder PARENT_PATH folder)
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
