# libkinglet_jni.so, which src/bindings/kotlin loads. It stands on the C interface alone.
file(GLOB jni_sources CONFIGURE_DEPENDS src/bindings/jni/*.cpp)
add_library(kinglet_jni SHARED ${jni_sources})
target_include_directories(kinglet_jni PRIVATE include src)
target_compile_options(kinglet_jni PRIVATE ${optimize_for_size})

if(whole_program_flags)
  # The bundle has only machine code, so the optimizer takes the libraries that it is made from.
  target_link_libraries(kinglet_jni PRIVATE kinglet)
  target_link_options(kinglet_jni PRIVATE ${whole_program_flags} -O2)
  # Each function that -Oz outlines needs about 28 bytes of unwind tables, which LLVM does not count.
  target_link_options(kinglet_jni PRIVATE LINKER:-mllvm,-outliner-benefit-threshold=28)
elseif(KINGLET_BUNDLE)
  add_dependencies(kinglet_jni kinglet_bundle)
  target_link_libraries(kinglet_jni PRIVATE "${bundle_archive}" Threads::Threads)
else()
  target_link_libraries(kinglet_jni PRIVATE kinglet)
endif()

if(NOT ANDROID)
  # The host's header serves a cross build too: it is the same on all 64-bit Linux.
  find_path(KINGLET_JNI_INCLUDE jni.h PATHS "$ENV{JAVA_HOME}/include" /usr/lib/jvm/default-java/include
            NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  target_include_directories(kinglet_jni SYSTEM PRIVATE "${KINGLET_JNI_INCLUDE}" "${KINGLET_JNI_INCLUDE}/linux"
                             "${KINGLET_JNI_INCLUDE}/darwin")
endif()

if(NOT APPLE)
  # Newer phones have pages of 16 KB, and refuse a library that is aligned to less.
  target_link_options(kinglet_jni PRIVATE LINKER:-z,max-page-size=16384 LINKER:--gc-sections LINKER:--no-undefined
                      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/bindings/jni/exports.map"
                      $<$<CONFIG:Release,MinSizeRel>:LINKER:--strip-all>)
endif()

if(ANDROID)
  # Equal functions are folded, so Kinglet must not tell functions apart by their addresses. Android reads its own
  # packed relocations from API level 23, but the standard ones only from 30. The presets for Linux do the like.
  target_link_options(kinglet_jni PRIVATE LINKER:-O2,--icf=all,--pack-dyn-relocs=android)
endif()
