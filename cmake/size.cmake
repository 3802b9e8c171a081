# What keeps a release build small. `.ci/run size` measures the result.

# For code that takes little of the time. On Arm, clang's -Oz also moves repeated instructions into shared functions.
set(optimize_for_size $<$<CONFIG:Release>:$<IF:$<CXX_COMPILER_ID:Clang,AppleClang>,-Oz,-Os>>)

set(unwind_flags "")
set(whole_program_flags "")
if(KINGLET_BUNDLE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND NOT APPLE)
  # Exceptions and backtraces unwind from calls, so the tables need not describe every instruction.
  set(unwind_flags -fno-asynchronous-unwind-tables -funwind-tables)
  # The JNI library is optimized as a whole when it is linked. Fat objects also hold machine code, which is what the
  # bundle takes, so an app needs no particular linker.
  if(KINGLET_JNI AND CMAKE_BUILD_TYPE STREQUAL "Release" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18)
    set(whole_program_flags -flto -ffat-lto-objects)
  endif()
endif()
add_compile_options(${unwind_flags} ${whole_program_flags})

# The C libraries that Kinglet compiles itself. Those of an enclosing project keep their flags.
function(kinglet_shrink_fetched name target)
  if(kinglet_fetched_${name})
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2> -ffunction-sections -fdata-sections
                           ${unwind_flags} ${whole_program_flags})
  endif()
endfunction()
kinglet_shrink_fetched(PCRE2 pcre2-8-static)
kinglet_shrink_fetched(utf8proc utf8proc)
kinglet_shrink_fetched(xxHash kinglet_xxhash)

if(kinglet_fetched_PCRE2)
  # Most of PCRE2 runs once for each pattern. The code that its JIT writes does not depend on these flags.
  get_target_property(pcre2_folder pcre2-8-static SOURCE_DIR)
  file(GLOB pcre2_compiler "${pcre2_folder}/src/pcre2_*compile*.c" "${pcre2_folder}/src/pcre2_study.c"
       "${pcre2_folder}/src/pcre2_auto_possess.c")
  set_source_files_properties(${pcre2_compiler} TARGET_DIRECTORY pcre2-8-static
                              PROPERTIES COMPILE_OPTIONS ${optimize_for_size})
endif()
