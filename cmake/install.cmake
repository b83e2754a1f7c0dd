# The install component `sonde`: the program, its manual, its examples and the shells' completion.
install(TARGETS sonde COMPONENT sonde)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC COMPONENT sonde)
install(DIRECTORY docs examples TYPE DOC COMPONENT sonde)
install(FILES packaging/sonde.bash RENAME sonde
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT sonde)
install(FILES packaging/sonde.zsh RENAME _sonde DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions COMPONENT sonde)

find_program(LOWDOWN lowdown)
if(LOWDOWN)
  set(manual ${PROJECT_BINARY_DIR}/man)
  file(GLOB manual_sources CONFIGURE_DEPENDS docs/*.md packaging/*.awk)
  add_custom_command(OUTPUT ${manual}/man1/sonde.1
    COMMAND ${PROJECT_SOURCE_DIR}/packaging/make-manual $<TARGET_FILE:sonde> ${PROJECT_SOURCE_DIR}/docs ${manual}
    DEPENDS sonde packaging/make-manual ${manual_sources}
    COMMENT "Writing the man pages")
  add_custom_target(manual ALL DEPENDS ${manual}/man1/sonde.1)
  install(DIRECTORY ${manual}/ TYPE MAN COMPONENT sonde)
else()
  message(WARNING "There will be no man pages: they need lowdown")
endif()
