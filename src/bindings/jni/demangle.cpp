// Takes the place of the C++ library's demangler, which is large. Only the message of std::terminate calls
// it, and then shows the type's mangled name. exports.map hides this from the rest of the process.
#include <cstddef>

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" char* __cxa_demangle(const char*, char*, std::size_t*, int* status) {
  if (status != nullptr) *status = -2;  // not a valid name
  return nullptr;
}
