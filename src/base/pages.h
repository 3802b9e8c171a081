// An mmap region, anonymous or of a file. Unlike the heap, it can return its pages to the system at once.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/file.h"
#include "base/function_ref.h"

namespace kinglet {

class Pages {
 public:
  Pages() = default;
  // Zero-filled. A page becomes resident only once it is written, so reserving a whole context is free.
  explicit Pages(std::size_t bytes);
  // A read-only view of part of a file. If floats in it would be misaligned, it is a copy instead.
  Pages(const InputFile& file, std::uint64_t offset, std::uint64_t length);
  Pages(Pages&& other) noexcept { swap(other); }
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  // The bytes of zero-filled pages that this thread reserves during `body`. Reserving is free, so
  // constructing an object here tells what it would need.
  static std::uint64_t reserved_by(FunctionRef<void()> body);
  static bool can_map(std::uint64_t offset) { return offset % alignof(float) == 0; }

  // Gives the whole pages inside `part` back to the system. They then read as zeros, or, in a file's
  // view, come from the file again.
  void release(Bytes part) const noexcept;
  void release() const noexcept;  // all of them
  // Advises that little of this part of a file's view will be read, so that a read maps few pages.
  void expect_sparse_reads(Bytes part) const noexcept;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }
  Bytes bytes() const { return {data_, size_}; }
  bool is_file() const { return is_file_; }

 private:
  void swap(Pages& other) noexcept;
  std::span<std::byte> whole_pages(Bytes part) const noexcept;

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t page_offset_ = 0;  // from the mapping's start to `data_`
  bool is_file_ = false;
};

}  // namespace kinglet
