# Above -O1, GoogleTest's macros cost more time in the compiler than the tests would save.
add_compile_options($<$<CONFIG:Release>:-O1>)

# As in src/, files are compiled together, so file-local names must be unique within a folder.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(kinglet_test_support STATIC ${support_sources})
target_include_directories(kinglet_test_support PUBLIC .)
target_link_libraries(kinglet_test_support PUBLIC kinglet_eval GTest::gtest GTest::gmock rapidcheck
                      rapidcheck_gtest)
target_compile_definitions(kinglet_test_support PUBLIC KINGLET_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

# One program for each folder that holds C++, so a new folder cannot be forgotten.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
list(TRANSFORM test_sources REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
list(REMOVE_ITEM folders fuzz support)
if(NOT TARGET kinglet_cli)
  list(REMOVE_ITEM folders cli)
endif()

foreach(folder IN LISTS folders)
  set(sources ${test_sources})
  list(FILTER sources INCLUDE REGEX "^${folder}/")
  add_executable(${folder}_tests ${sources})
  target_link_libraries(${folder}_tests PRIVATE kinglet_test_support GTest::gtest_main)
  target_compile_options(${folder}_tests PRIVATE ${without_fuzzer_coverage})

  # GoogleTest succeeds when its filter matches nothing or a test skips, and ctest would hide that.
  add_test(NAME ${folder} COMMAND ${folder}_tests)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT RC_PARAMS=seed=1 TIMEOUT 1800
                       FAIL_REGULAR_EXPRESSION " 0 tests from 0 test suites;\\[  SKIPPED \\]")
endforeach()

if(TARGET cli_tests)
  target_link_libraries(cli_tests PRIVATE kinglet_cli_parts)
  target_compile_definitions(cli_tests PRIVATE KINGLET_PROGRAM="$<TARGET_FILE:kinglet_cli>")
  add_dependencies(cli_tests kinglet_cli)
endif()

if(TARGET kinglet_cli)
  # Without libFuzzer it is still listed, for clang-tidy.
  file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
  add_executable(fuzz ${fuzz_sources})
  target_link_libraries(fuzz PRIVATE kinglet_test_support kinglet_cli_parts)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  if(NOT KINGLET_SANITIZE MATCHES fuzzer-no-link)
    set_target_properties(fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()

get_directory_property(targets BUILDSYSTEM_TARGETS)
set_target_properties(${targets} PROPERTIES UNITY_BUILD_CODE_BEFORE_INCLUDE "${unity_include_comment}")
