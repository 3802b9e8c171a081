#include "base/error.h"

#include <filesystem>
#include <new>

namespace kinglet {
namespace {

Error describe_current() {
  try {
    throw;
  } catch (const Failure& failure) {
    return {failure.code(), failure.what()};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::filesystem::filesystem_error& error) {
    return {ErrorCode::kIo, error.what()};
  } catch (const std::exception& error) {
    return {ErrorCode::kInternal, error.what()};
  } catch (...) {
    return {ErrorCode::kInternal, "a callback threw an unknown exception"};
  }
}

}  // namespace

void vfail(ErrorCode code, fmt::string_view format, fmt::format_args args) {
  throw Failure(code, fmt::vformat(format, args));
}

Error current_error() noexcept {
  try {
    return describe_current();
  } catch (...) {
    return {ErrorCode::kOutOfMemory, "out of memory"};  // short enough to need no allocation
  }
}

std::string with_commas(unsigned long long number) {
  std::string digits = std::to_string(number);
  for (std::size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, ",");
  return digits;
}

}  // namespace kinglet
