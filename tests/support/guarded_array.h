// An array that ends at an unreadable page, so that a kernel that reads or writes too far crashes its test.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <new>
#include <vector>

namespace kinglet::testing {

template <class T>
class GuardedArray {
 public:
  explicit GuardedArray(std::size_t count) : count_(count) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t usable = (count * sizeof(T) + page - 1) / page * page;
    bytes_ = usable + 2 * page;
    void* mapping = mmap(nullptr, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    start_ = static_cast<char*>(mapping);
    mprotect(start_ + page, usable, PROT_READ | PROT_WRITE);
    data_ = reinterpret_cast<T*>(start_ + page + usable) - count;
  }
  GuardedArray(const GuardedArray&) = delete;
  GuardedArray& operator=(const GuardedArray&) = delete;
  ~GuardedArray() { munmap(start_, bytes_); }

  T* data() const { return data_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + count_; }
  T& operator[](std::size_t index) const { return data_[index]; }
  std::vector<T> copy() const { return {begin(), end()}; }

 private:
  std::size_t count_;
  std::size_t bytes_ = 0;
  char* start_ = nullptr;
  T* data_ = nullptr;
};

}  // namespace kinglet::testing
