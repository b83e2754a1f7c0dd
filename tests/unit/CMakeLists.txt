find_package(GTest)
find_package(rapidcheck QUIET)
if(NOT GTest_FOUND OR NOT rapidcheck_FOUND)
  return()
endif()

file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
add_executable(unit_tests ${test_sources})
target_link_libraries(unit_tests PRIVATE sonde_core GTest::gtest GTest::gmock GTest::gtest_main rapidcheck)
