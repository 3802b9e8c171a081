# libkinglet_jni.so, which src/bindings/kotlin loads. It stands on the C interface alone.
file(GLOB jni_sources CONFIGURE_DEPENDS src/bindings/jni/*.cpp)
add_library(kinglet_jni SHARED ${jni_sources})
target_include_directories(kinglet_jni PRIVATE include src)
target_compile_options(kinglet_jni PRIVATE $<$<CONFIG:Release>:-Os>)

if(KINGLET_BUNDLE)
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
