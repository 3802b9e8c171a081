#include "train/tasks/draft/reply_dataset.h"

#include <algorithm>

#include "base/error.h"
#include "format/container.h"
#include "speculative/hidden_states.h"

namespace kinglet::train {
namespace {

constexpr format::FileKind kRepliesFile = {6, 1, "file of training replies",
                                           "Delete it, and those with higher numbers"};

struct Entry {
  std::uint32_t request;
  std::int32_t reply_start;
  std::int32_t tokens;
};

}  // namespace

std::size_t RecordingConfig::token_bytes() const {
  return depths.size() * speculative::state_bytes(hidden_size);
}

ReplyDataset::ReplyDataset(const runtime::Engine& engine, std::filesystem::path folder,
                           std::vector<int> depths)
    : engine_(engine),
      folder_(std::move(folder)),
      recording_{engine.info().checkpoint, engine.graph().hidden_size(), engine.info().vocabulary,
                 std::move(depths)} {
  while (std::filesystem::exists(next_path())) load_file(next_path());
}

std::filesystem::path ReplyDataset::next_path() const {
  return folder_ / fmt::format("replies-{:05}", files_.size());
}

void ReplyDataset::read_state(const RecordedReply& exchange, int token, int depth, float* state) const {
  const int hidden = recording_.hidden_size;
  if (depth == 0) {
    const tensor::Matrix& embedding = engine_.weights()[engine_.graph().embedding()].matrix;
    tensor::read_row(engine_.cpu_path(), embedding, exchange.tokens[token], std::span(state, hidden));
    engine_.graph().scale_embedding(state);
    return;
  }
  const auto depth_index = std::ranges::find(recording_.depths, depth) - recording_.depths.begin();
  speculative::load_state(
      engine_.cpu_path(),
      &exchange.states[token * recording_.token_bytes() + depth_index * speculative::state_bytes(hidden)],
      hidden, state);
}

void ReplyDataset::release_pages() const {
  for (const Pages& file : files_) file.release();
}

void ReplyDataset::add(std::span<const RecordedReply> exchanges) {
  if (exchanges.empty()) return;
  std::vector<Entry> entries;
  for (const RecordedReply& exchange : exchanges)
    entries.push_back({exchange.request, exchange.reply_start, static_cast<int>(exchange.tokens.size())});
  format::ContainerWriter file(next_path(), kRepliesFile, AtomicFile::Readers::kOwner);
  file.add("checkpoint", recording_.checkpoint);
  file.add("depths", recording_.depths);
  file.add("exchanges", entries);
  file.begin("tokens");
  for (const RecordedReply& exchange : exchanges) file.append(std::as_bytes(exchange.tokens));
  file.begin("states");
  for (const RecordedReply& exchange : exchanges) file.append(exchange.states);
  file.commit();
  load_file(next_path());
}

void ReplyDataset::load_file(const std::filesystem::path& path) {
  const InputFile input(path);
  Pages pages(input, 0, input.size());
  const format::Container file(pages.bytes(), input.name(), kRepliesFile);
  const std::span<const int> depths = format::as_array<int>(file.checked("depths"));
  const auto is_recorded = [&](int depth) { return std::ranges::count(depths, depth) == 1; };
  if (file.checked_text("checkpoint") != recording_.checkpoint ||
      !std::ranges::all_of(recording_.depths, is_recorded) ||
      (!files_.empty() && !std::ranges::equal(depths, recording_.depths))) {
    fail(ErrorCode::kWrongModel, "{} was made for another model or other layers. Use another folder.",
         input.name());
  }
  recording_.depths.assign(depths.begin(), depths.end());
  std::span<const Token> tokens = format::as_array<Token>(file.checked("tokens"));
  Bytes states = file.checked("states");
  const std::size_t count = tokens.size();
  if (states.size() != count * recording_.token_bytes() ||
      std::ranges::any_of(tokens, [&](Token token) { return token < 0 || token >= recording_.vocabulary; }))
    file.fail_damaged("its tokens do not fit its states or the model");
  std::vector<RecordedReply> found;
  for (const Entry& entry : format::as_array<Entry>(file.checked("exchanges"))) {
    if (entry.reply_start < 1 || entry.reply_start > entry.tokens || entry.tokens > std::ssize(tokens) ||
        entry.tokens > kMaxExchangeTokens)
      file.fail_damaged("a reply lies outside its tokens");
    const std::size_t bytes = entry.tokens * recording_.token_bytes();
    found.push_back({entry.request, entry.reply_start, tokens.first(entry.tokens), states.first(bytes)});
    tokens = tokens.subspan(entry.tokens);
    states = states.subspan(bytes);
  }
  pages.release();
  files_.push_back(std::move(pages));
  exchanges_.insert(exchanges_.end(), found.begin(), found.end());
  for (const RecordedReply& exchange : found) next_request_ = std::max(next_request_, exchange.request + 1);
  tokens_ += count;
}

}  // namespace kinglet::train
