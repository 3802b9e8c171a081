# Optimizing GoogleTest's macros costs more time than the tests would save, except where they have long loops of their
# own. GCC compiles as fast at -Og as at -O0, but clang's -Og is -O1.
set(folders_with_loops "^(cache|kernels|tensor)$")
set(for_compile_speed $<$<NOT:$<CONFIG:Debug>>:$<IF:$<CXX_COMPILER_ID:GNU>,-Og,-O0>>)
set(for_loops $<$<NOT:$<CONFIG:Debug>>:-O1>)

# As in src/, files are compiled together, so file-local names must be unique within a folder.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(kinglet_test_support STATIC ${support_sources})
target_include_directories(kinglet_test_support PUBLIC .)
target_compile_options(kinglet_test_support PRIVATE ${for_compile_speed})
target_link_libraries(kinglet_test_support PUBLIC kinglet_eval GTest::gtest GTest::gmock rapidcheck
                      rapidcheck_gtest)
target_compile_definitions(kinglet_test_support PUBLIC KINGLET_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

# One program for each folder that holds C++, so a new folder cannot be forgotten.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
if(KINGLET_SANITIZE STREQUAL thread)
  # Only the tests that start threads are run, so only their files are built.
  foreach(source IN LISTS test_sources)
    file(STRINGS ${source} matches REGEX "^TEST.*(Pool|Threads)")
    if(NOT matches)
      list(REMOVE_ITEM test_sources ${source})
    endif()
  endforeach()
endif()
list(TRANSFORM test_sources REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
list(REMOVE_ITEM folders fuzz support)
if(NOT TARGET kinglet_cli)
  list(REMOVE_ITEM folders cli)
endif()

# The programs of one ctest run share the small models that they pack.
set(packs "${CMAKE_CURRENT_BINARY_DIR}/packs")
add_test(NAME clear_packs COMMAND ${CMAKE_COMMAND} -E rm -rf "${packs}")
set_tests_properties(clear_packs PROPERTIES FIXTURES_SETUP packs)

foreach(folder IN LISTS folders)
  set(sources ${test_sources})
  list(FILTER sources INCLUDE REGEX "^${folder}/")
  add_executable(${folder}_tests ${sources})
  target_link_libraries(${folder}_tests PRIVATE kinglet_test_support GTest::gtest_main)
  set(optimization ${for_compile_speed})
  if(folder MATCHES ${folders_with_loops})
    set(optimization ${for_loops})
  endif()
  target_compile_options(${folder}_tests PRIVATE ${optimization} ${without_fuzzer_coverage})
  list(LENGTH sources cost) # the largest start first, so that no core waits at the end

  set(shards 1)
  if(CMAKE_CROSSCOMPILING AND folder MATCHES "^(runtime|train)$")
    set(shards 4) # emulated, each would outlast all the others on one core
  endif()
  foreach(shard RANGE 1 ${shards})
    set(name ${folder})
    if(shards GREATER 1)
      set(name ${folder}.${shard})
    endif()
    math(EXPR index "${shard} - 1")
    set(environment RC_PARAMS=seed=1 KINGLET_TEST_PACKS=${packs} GTEST_TOTAL_SHARDS=${shards} GTEST_SHARD_INDEX=${index})
    # GoogleTest succeeds when its filter matches nothing or a test skips, and ctest would hide that.
    add_test(NAME ${name} COMMAND ${folder}_tests)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 1800 FIXTURES_REQUIRED packs COST ${cost}
                         FAIL_REGULAR_EXPRESSION " 0 tests from 0 test suites;\\[  SKIPPED \\]")
  endforeach()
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
  target_compile_options(fuzz PRIVATE ${for_compile_speed})
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  if(NOT KINGLET_SANITIZE MATCHES fuzzer-no-link)
    set_target_properties(fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()

get_directory_property(targets BUILDSYSTEM_TARGETS)
set_target_properties(${targets} PROPERTIES UNITY_BUILD_CODE_BEFORE_INCLUDE "${unity_include_comment}")
