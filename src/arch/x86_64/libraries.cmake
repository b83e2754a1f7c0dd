# Zydis decodes instructions.
find_library(ZYDIS Zydis REQUIRED)
set(port_libraries ${ZYDIS})
