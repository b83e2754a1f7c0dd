# Nearly every source needs these, so they are compiled once.
set(common_headers algorithm array chrono deque filesystem functional map memory optional set span string
  vector absl/container/flat_hash_map.h fmt/core.h)
list(TRANSFORM common_headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")

# add_layers(FOLDER...) makes a library, sonde_FOLDER, of each folder under src/ and of the port's folder of the same
# name. Each library links the one before it, and sonde_layers stands for them all.
function(add_layers)
  set(beneath sonde_dependencies)
  foreach(folder IN LISTS ARGN)
    string(MAKE_C_IDENTIFIER sonde_${folder} layer)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${folder}/*.cc ${port}/${folder}/*.cc)
    # That is a program of its own, which parquet.cmake builds.
    list(FILTER sources EXCLUDE REGEX /src/format/parquet/module/)
    add_library(${layer} STATIC ${sources})
    join_sources(${layer})
    target_link_libraries(${layer} PUBLIC ${beneath})
    target_compile_options(${layer} PRIVATE ${coverage_options})
    if(NOT first)
      set(first ${layer})
      target_precompile_headers(${layer} PRIVATE ${common_headers})
    else()
      target_precompile_headers(${layer} REUSE_FROM ${first})
    endif()
    set(beneath ${layer})
  endforeach()
  add_library(sonde_layers ALIAS ${beneath})
endfunction()
