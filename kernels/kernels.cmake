# The kernels: one set of compiler flags for each CPU path. They are optimized in every kind of build, since
# only inlining keeps one path's instructions out of code that the others share.
function(kinglet_add_kernels sources)
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  target_sources(kinglet PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "-O2;-fno-math-errno;${ARGN}")
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${without_fuzzer_coverage})
endfunction()

kinglet_add_kernels("reference/floats.cpp;reference/integers.cpp;reference/training.cpp" -ftree-vectorize)

set(kinglet_processor ${CMAKE_SYSTEM_PROCESSOR})
if(CMAKE_OSX_ARCHITECTURES)
  set(kinglet_processor ${CMAKE_OSX_ARCHITECTURES})
endif()

if(kinglet_processor MATCHES "^(x86_64|AMD64|amd64)$")
  target_compile_definitions(kinglet_inference_vectors PRIVATE KINGLET_X86_KERNELS)
  if(KINGLET_SANITIZE MATCHES undefined)
    # A check on each address of the unrolled tiles would double their compile time. Accesses are still checked.
    set(quick_checks -fno-sanitize=pointer-overflow)
  endif()
  kinglet_add_kernels("avx2/floats.cpp;avx2/integers.cpp;avx2/vnni.cpp" -mavx2 -mfma ${quick_checks})
  # GCC 12 warns about its own _mm512_undefined_* (its bug 105593).
  kinglet_add_kernels("avx512/floats.cpp;avx512/integers.cpp" -mavx2 -mfma -mavx512f -mavx512cd -mavx512dq
                      -mavx512bw -mavx512vl -mavx512vnni ${quick_checks} $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized>
                      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
elseif(kinglet_processor MATCHES "^(aarch64|arm64|ARM64)$")
  target_compile_definitions(kinglet_inference_vectors PRIVATE KINGLET_ARM_KERNELS)
  kinglet_add_kernels("neon/floats.cpp;neon/plain.cpp;neon/sme.cpp")
  kinglet_add_kernels(neon/dotprod.cpp -march=armv8.2-a+dotprod)
  kinglet_add_kernels(neon/i8mm.cpp -march=armv8.2-a+dotprod+i8mm)
endif()
