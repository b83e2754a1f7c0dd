# The libraries that sonde links. packages.txt names the Debian package of each.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(absl REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(elfutils REQUIRED IMPORTED_TARGET libelf libdw)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(lzma REQUIRED IMPORTED_TARGET liblzma)
pkg_check_modules(ncurses REQUIRED IMPORTED_TARGET ncursesw)
pkg_check_modules(tracing REQUIRED IMPORTED_TARGET libbpf libtraceevent)
find_library(LIBIBERTY iberty REQUIRED)
include(${port}/libraries.cmake)
find_path(PROTOZERO protozero/pbf_reader.hpp REQUIRED)
find_path(DEBUGINFOD elfutils/debuginfod.h REQUIRED)

add_library(sonde_dependencies INTERFACE)
target_link_libraries(sonde_dependencies INTERFACE
  absl::flat_hash_map absl::flat_hash_set absl::strings fmt::fmt nlohmann_json::nlohmann_json
  PkgConfig::elfutils PkgConfig::tracing PkgConfig::zstd PkgConfig::lzma PkgConfig::ncurses
  ${LIBIBERTY} ${port_libraries} ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
