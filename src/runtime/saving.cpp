#include "runtime/saving.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "runtime/generation.h"
#include "runtime/state_file.h"

namespace kinglet::runtime {
namespace {

constexpr const char* kStreamName = "the saved state";
constexpr std::string_view kLengthSection = "cache.length";  // only for a cache that has been evicted
constexpr std::uint64_t kMaxStreamBytes = std::uint64_t{1} << 40;
constexpr std::size_t kReadChunkBytes = 256 << 10;
// More than the header, the summary and the padding at a state's start, or the directory at its end.
constexpr std::size_t kFrameBytes = 2048;

using AddSections = FunctionRef<void(format::ContainerWriter&)>;

// `write` may add the sections more than once, and gets the same bytes each time.
void with_sections(Conversation& conversation, FunctionRef<void(AddSections)> write) {
  conversation.end_cancelled_reply();
  conversation.drop_unanswered_tokens();
  const std::optional<PausedReply> reply = conversation.reply_so_far();
  const Sequence& sequence = conversation.sequence;
  sequence.cache().read([&](const cache::Cache& cache) {
    write([&](format::ContainerWriter& file) {
      write_state(file, conversation, reply);
      const auto length = static_cast<std::uint32_t>(cache.length());
      if (cache.length() < sequence.cache().virtual_done() + sequence.done())
        file.add(kLengthSection, std::span(&length, 1));
      cache.save(file);
    });
  });
}

// For a state that this model's tokenizer wrote.
void check_tokens(const Engine& engine, const format::Container& file, const SavedState& state,
                  bool same_model) {
  try {
    engine.check_tokens(state.tokens);
    if (state.reply) Generation::check(engine, *state.reply, state.tokens);
  } catch (const Failure& failure) {
    if (same_model) file.fail_damaged(failure.what());
    fail(ErrorCode::kWrongModel, "{} was saved with another model: {}", file.name(), failure.what());
  }
  if (same_model && !state.logits.empty() && std::ssize(state.logits) != engine.info().vocabulary)
    file.fail_damaged("its logits are malformed");
}

// The processed tokens, virtual ones included, of a state that was saved with the sequence's adapters.
int processed_length(const format::Container& file, const StateSummary& summary, const Sequence& sequence) {
  const std::uint64_t all = sequence.shape().virtual_tokens;
  if (summary.virtual_done > all || (summary.done > 0 && summary.virtual_done < all))
    file.fail_damaged("its count of virtual tokens is wrong");
  return static_cast<int>(summary.virtual_done + summary.done);
}

int cached_length(const format::Container& file, int processed) {
  if (!file.contains(kLengthSection)) return processed;
  constexpr const char* kTooLong = "its cache is longer than its tokens";
  const auto length = file.checked_value<std::uint32_t>(kLengthSection, kTooLong);
  if (std::cmp_greater(length, processed)) file.fail_damaged(kTooLong);
  return static_cast<int>(length);
}

bool is_cache_intact(const format::Container& file) {
  return std::ranges::all_of(file.sections(), [&](const format::Section& section) {
    return !std::string_view(section.name).starts_with("cache.") || file.is_intact(section.name);
  });
}

// Keeps only the messages, as if the reply had been cancelled.
void reduce_to_transcript(SavedState& state) {
  state.tokens.clear();
  if (state.reply && !state.reply->shown.empty()) {
    const HistoryEdit history = std::move(*state.reply).history_if_cancelled();
    state.messages.resize(history.kept);
    state.messages.insert(state.messages.end(), history.added.begin(), history.added.end());
  }
  state.reply.reset();
}

// Without a `reservation`, the KV cache's sections were discarded as they were read.
Restored restore(Conversation& conversation, const Pages& pages, Bytes bytes, const std::string& name,
                 MemoryPool::TempReservation* reservation) {
  const format::Container file(bytes, name, kStateFile);
  SavedState state = read_state(file);
  Sequence& sequence = conversation.sequence;
  const Engine& engine = sequence.engine();
  const bool is_chat = conversation.transcript.has_value();
  if ((state.summary.is_chat != 0) != is_chat) {
    fail(ErrorCode::kInvalidArgument, "{} was saved by a {}, so only that can restore it", name,
         is_chat ? "Session" : "Chat");
  }
  const bool same_model = state.summary.model == engine.identity();
  if (!is_chat && state.summary.tokenizer != engine.tokenizer_identity()) {
    fail(ErrorCode::kWrongModel,
         "{} was saved with another tokenizer, so its tokens mean nothing to {}. Open the model that saved "
         "it.",
         name, engine.file().name());
  }
  if (!is_chat || (same_model && !state.needs_rebuilding)) check_tokens(engine, file, state, same_model);
  const std::size_t length = state.tokens.size() + (state.reply ? 1 : 0);
  if (!is_chat) with_error_prefix(name, [&] { sequence.check_length(length); });

  Prompt prefix =
      is_chat ? conversation.transcript->prompt_prefix({.added = state.messages}, state.date) : Prompt();
  const bool fits = length <= static_cast<std::size_t>(sequence.max_tokens());
  const bool same_variant = state.summary.variant == sequence.cache().identity();
  const bool has_usable_tokens = same_model && same_variant && fits && !state.needs_rebuilding;
  const auto load = [&] {
    const int processed = processed_length(file, state.summary, sequence);
    return sequence.load(state.tokens,
                         {.file = file,
                          .processed = processed,
                          .cached = cached_length(file, processed),
                          .system_tokens = prefix.system_tokens,
                          .logits = is_chat && !state.reply ? std::span<const float>() : state.logits,
                          .has_new_compression = state.summary.compression_reported == 0,
                          .on_consumed = [&](Bytes part) { pages.release(part); },
                          .reservation = *reservation});
  };
  const bool loaded = reservation != nullptr && has_usable_tokens && is_cache_intact(file) && load();
  if (!loaded) {
    if (is_chat && !(has_usable_tokens && state.reply)) reduce_to_transcript(state);
    sequence.reserve(state.tokens.size());
    sequence.cache().pin_system_prompt(prefix.system_tokens);
    sequence.replace(0, state.tokens);
  }
  conversation.interrupt();
  if (is_chat) {
    conversation.transcript->replace(std::move(state.messages));
    conversation.transcript->set_last_prompt(std::move(prefix));
  }
  conversation.paused = std::move(state.reply);
  conversation.has_unanswered_tokens = false;
  return {.rebuilt = !loaded,
          .has_reply = conversation.paused.has_value(),
          .other_adapters = !same_variant && ~state.summary.variant != sequence.cache().identity(),
          .tools = std::move(state.tools)};
}

// Fills less than all of `buffer` only at the stream's end.
std::size_t fill(const StateReader& read, std::span<std::byte> buffer) {
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    const std::size_t got = read(buffer.subspan(filled));
    if (got == 0) break;
    if (got > buffer.size() - filled)
      fail(ErrorCode::kIo, "cannot read {}: the reader gave more than it was asked for", kStreamName);
    filled += got;
  }
  return filled;
}

// A state must be complete before it can be verified, so it is copied into temporarily reserved memory. A
// mapping would raise SIGBUS if another process truncated the file meanwhile. A stream has no `file_size`.
Restored read_and_restore(Conversation& conversation, const StateReader& read, const std::string& name,
                          std::optional<std::uint64_t> file_size) {
  std::array<std::byte, format::kHeaderBytes + sizeof(StateSummary)> start{};
  std::size_t size = fill(read, start);
  const std::uint64_t announced =
      format::Container::declared_length(std::span(start).first(size), name, kStateFile);
  const std::uint64_t length = file_size.value_or(announced);
  if (length > kMaxStreamBytes)
    fail(ErrorCode::kTooLarge, "{} claims to be {} bytes long", name, with_commas(length));
  StateSummary summary{};
  std::memcpy(&summary, &start[format::kHeaderBytes], sizeof summary);

  const bool has_more = size == start.size() && length > size;
  const Pages pages(has_more ? length : size);
  std::copy_n(start.begin(), size, pages.as<std::byte>());
  const std::size_t cache_end = pages.bytes().size() - std::min(pages.bytes().size(), kFrameBytes);
  const std::size_t cache_start =
      std::min<std::uint64_t>(std::min(summary.transcript_bytes, length) + kFrameBytes, cache_end);
  Engine& engine = conversation.sequence.engine();
  const bool is_cache_usable = summary.model == engine.identity() && length == announced;
  MemoryPool::TempReservation reservation(engine.pool(), is_cache_usable ? cache_end - cache_start : 0);
  const bool has_cache = is_cache_usable && reservation.is_granted();
  for (std::size_t got = 1; got > 0; size += got) {
    got = fill(read, {pages.as<std::byte>() + size, std::min(pages.bytes().size() - size, kReadChunkBytes)});
    const std::size_t read_to = std::clamp(size + got, cache_start, cache_end);
    if (!has_cache) pages.release(pages.bytes().subspan(cache_start, read_to - cache_start));
  }
  return restore(conversation, pages, pages.bytes().first(size), name, has_cache ? &reservation : nullptr);
}

}  // namespace

void save(Conversation& conversation, const std::filesystem::path& path) {
  format::ContainerWriter file(path, kStateFile, AtomicFile::Readers::kOwner);
  with_sections(conversation, [&](AddSections add) { add(file); });
  file.commit();
}

void save(Conversation& conversation, const StateWriter& write) {
  if (!write) fail(ErrorCode::kInvalidArgument, "the writer is empty");
  const auto sink = [&](Bytes bytes) {
    if (!write(bytes)) fail(ErrorCode::kIo, "cannot write {}: the writer refused it", kStreamName);
  };
  with_sections(conversation,
                [&](AddSections add) { format::ContainerWriter::stream(kStateFile, add, sink); });
}

Restored restore(Conversation& conversation, const std::filesystem::path& path) {
  const InputFile file(path);
  std::uint64_t offset = 0;
  const auto read = [&](std::span<std::byte> buffer) {
    buffer = buffer.first(std::min<std::uint64_t>(buffer.size(), file.size() - offset));
    file.read(std::exchange(offset, offset + buffer.size()), buffer);
    return buffer.size();
  };
  return read_and_restore(conversation, read, file.name(), file.size());
}

Restored restore(Conversation& conversation, const StateReader& read) {
  if (!read) fail(ErrorCode::kInvalidArgument, "the reader is empty");
  return read_and_restore(conversation, read, kStreamName, std::nullopt);
}

}  // namespace kinglet::runtime
