// From C's arguments to C++'s, and the way back for results and errors.
#pragma once

#include <cstring>
#include <filesystem>
#include <span>

#include "base/function_ref.h"
#include "bindings/c/handles.h"

namespace kinglet::bindings {

// Runs the body of a call, and keeps any failure for kinglet_last_error().
kinglet_status call(FunctionRef<void()> body) noexcept;

void keep_until_next_call(std::shared_ptr<void> object) noexcept;

// A copy for the app to point into, whatever other threads do to the original.
template <class T>
T& lend(T value) {
  const auto copy = std::make_shared<T>(std::move(value));
  keep_until_next_call(copy);
  return *copy;
}

template <class Handle>
kinglet_status close(Handle handle) noexcept {
  return call([&] { find(handle, Afterwards::kClose); });
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::kInvalidArgument, "{} is null", name);
  return pointer;
}

template <class T>
std::span<const T> list_of(const T* items, std::size_t count, const char* name) {
  return {count > 0 ? required(items, name) : items, count};
}

// Each struct has had one size so far. When one grows, its earlier sizes must be accepted too.
void check_size(std::size_t given, std::size_t own, const char* name);

template <class T>
std::span<const T> sized_list_of(const T* items, std::size_t count, const char* name) {
  for (const T& item : list_of(items, count, name)) check_size(item.size, sizeof(T), name);
  return {items, count};
}

template <class Options>
Options options_of(const Options* given, const Options& defaults) {
  if (given == nullptr) return defaults;
  check_size(given->size, sizeof(Options), "the options");
  return *given;
}

// Checks it before any work is done.
template <class Output>
Output& output(Output* given, const char* name) {
  check_size(required(given, name)->size, sizeof(Output), name);
  return *given;
}

inline std::string or_empty(const char* text) { return text == nullptr ? "" : text; }
inline std::filesystem::path path_of(const char* path) { return required(path, "the path"); }
std::string_view view_of(kinglet_text text, const char* name);
std::vector<std::string> to_texts(const kinglet_text* texts, std::size_t count, const char* name);
inline kinglet_text from_text(const std::string& text) { return {text.c_str(), text.size()}; }

Progress to_progress(kinglet_progress progress, void* context);
ModelOptions to_model_options(const kinglet_model_options* given);
ChatOptions to_chat_options(const kinglet_chat_options* given);
ReplyOptions to_reply_options(const kinglet_reply_options* given);
std::vector<ScaledAdapter> to_adapters(const kinglet_scaled_adapter* adapters, std::size_t count);
std::vector<Message> to_messages(const kinglet_message* messages, std::size_t count);

}  // namespace kinglet::bindings
