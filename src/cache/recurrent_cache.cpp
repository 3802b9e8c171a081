#include "cache/recurrent_cache.h"

#include <array>

namespace kinglet::cache {
namespace {

constexpr std::string_view kLengthsSection = "cache.lengths";
constexpr std::string_view kStateSection = "cache.recurrent";
constexpr std::string_view kReplySection = "cache.recurrent.reply";
constexpr std::string_view kPromptSection = "cache.recurrent.prompt";

// Templates drop the last few tokens before a reply from later prompts, such as the opening of its thinking.
// With this margin, the rest of the prompt is still one memory-bound pass.
constexpr int kReplyMargin = kernels::kStreamedTokens - 1;
constexpr int kMinSnapshotSinks = 16;  // fewer are as quick to prefill

std::uint64_t sum_over_recurrent(const graph::Graph& graph, std::size_t (*bytes)(const graph::Layer&)) {
  std::uint64_t total = 0;
  for (const graph::Layer& layer : graph.layers) total += layer.recurrent.heads > 0 ? bytes(layer) : 0;
  return total;
}

std::uint64_t snapshot_bytes(const graph::Graph& graph) {
  return sum_over_recurrent(graph, RecurrentLayerState::max_image_bytes);
}

}  // namespace

void RecurrentCache::Snapshot::assign(int new_length, Bytes new_image) {
  if (size > 0) pages.release();
  std::ranges::copy(new_image, pages.as<std::byte>());
  length = new_length;
  size = new_image.size();
}

RecurrentCache::RecurrentCache(CacheConfig config, std::unique_ptr<Cache> inner)
    : CacheWrapper(std::move(config), std::move(inner)),
      reply_{Pages(snapshot_bytes(*config_.graph))},
      prompt_{Pages(snapshot_bytes(*config_.graph))} {
  for (int layer = 0; layer < config_.graph->layer_count(); ++layer) {
    if (config_.graph->layers[layer].recurrent.heads == 0) continue;
    auto state = std::make_unique<RecurrentLayerState>(config_.graph->layers[layer]);
    layers_.push_back(state.get());
    inner_->states()[layer] = std::move(state);
  }
}

std::uint64_t RecurrentCache::own_bytes(const graph::Graph& graph) {
  return sum_over_recurrent(graph, RecurrentLayerState::bytes) + 2 * snapshot_bytes(graph);
}

std::uint64_t RecurrentCache::used_bytes() const {
  if (length() == 0) return 0;
  return sum_over_recurrent(*config_.graph, RecurrentLayerState::bytes) + reply_.size + prompt_.size;
}

// After a stopped pass, the layers that it reached differ from the others.
int RecurrentCache::reach(int length) const {
  for (const RecurrentLayerState* layer : layers_) length = std::min(length, layer->reach(length));
  const auto has_it = [&](const RecurrentLayerState* layer) { return layer->reach(length) == length; };
  return std::ranges::all_of(layers_, has_it) ? length : -1;
}

// The latest length, up to `limit`, whose state the layers or a snapshot have.
int RecurrentCache::latest_state(int limit) const {
  int latest = std::max(reach(limit), 0);
  for (const Snapshot* snapshot : {&reply_, &prompt_}) {
    if (snapshot->length <= limit) latest = std::max(latest, snapshot->length);
  }
  return latest;
}

void RecurrentCache::take_snapshot(int length, Snapshot& snapshot) const {
  const std::size_t earlier = std::exchange(snapshot.size, 0);
  std::byte* const image = snapshot.pages.as<std::byte>();
  for (const RecurrentLayerState* layer : layers_) {
    layer->write_image(length, [&](Bytes part) {
      std::ranges::copy(part, image + std::exchange(snapshot.size, snapshot.size + part.size()));
    });
  }
  std::fill(image + snapshot.size, image + std::max(earlier, snapshot.size), std::byte{});
  snapshot.length = length;
}

// No images give the state before any token.
void RecurrentCache::read_images(int length, Bytes images) {
  for (RecurrentLayerState* layer : layers_) {
    layer->read_image(length, images.empty() ? nullptr : images.data());
    images = images.subspan(layer->image_size(length, images));
  }
}

// A pass ends where a snapshot is due.
int RecurrentCache::make_room() {
  const int reply_start = reply_from_ - kReplyMargin;
  if (length() >= reply_start && reply_.length < reply_start) {
    if (const int latest = reach(std::min(length(), reply_from_)); latest > reply_.length)
      take_snapshot(latest, reply_);
  }
  const int prompt_end = sinks() >= kMinSnapshotSinks ? sinks() : 0;
  if (length() == prompt_end && prompt_.length < prompt_end) take_snapshot(prompt_end, prompt_);
  for (RecurrentLayerState* layer : layers_) layer->commit(length());
  int room = inner_->make_room();
  for (const int end : {reply_start, prompt_end}) {
    if (length() < end) room = std::min(room, end - length());
  }
  return room;
}

void RecurrentCache::retract(int count) {
  inner_->retract(count);
  for (RecurrentLayerState* layer : layers_) layer->truncate(length());
}

void RecurrentCache::mark_reply(int first) {
  inner_->mark_reply(std::max(first - kReplyMargin, 0));
  reply_from_ = first;
}

int RecurrentCache::rewind(int length) {
  if (length < reply_from_) reply_from_ = 0;
  return sync_states(inner_->rewind(length));
}

// Brings the states to the length that the attention layers kept, or rewinds both to an earlier one.
int RecurrentCache::sync_states(int kept) {
  while (latest_state(kept) < kept) kept = inner_->rewind(latest_state(kept));
  for (Snapshot* snapshot : {&reply_, &prompt_}) {
    if (snapshot->length > kept) snapshot->assign(0, {});
  }
  if (reach(kept) < kept) read_images(kept, (reply_.length == kept ? reply_ : prompt_).image());
  for (RecurrentLayerState* layer : layers_) {
    layer->truncate(kept);
    layer->wipe_unused();
  }
  return kept;
}

int RecurrentCache::reusable_prefix(const Cache& other, int limit) const {
  const auto* peer = dynamic_cast<const RecurrentCache*>(&other);
  return peer == nullptr ? 0 : peer->latest_state(inner_->reusable_prefix(*peer->inner_, limit));
}

// Takes the source's state at a length that its latest_state() gave. Overwrites the reply's snapshot.
void RecurrentCache::copy_state(const RecurrentCache& source, int length) {
  if (source.reach(length) == length) {
    source.take_snapshot(length, reply_);
    read_images(length, reply_.image());
  } else {
    read_images(length, (source.reply_.length == length ? source.reply_ : source.prompt_).image());
  }
  reply_.assign(0, {});
}

void RecurrentCache::copy_prefix(const Cache& other, int length) {
  const auto& peer = static_cast<const RecurrentCache&>(other);
  inner_->copy_prefix(*peer.inner_, length);
  copy_state(peer, length);
  const bool shares_prompt = peer.prompt_.length <= length;
  prompt_.assign(shares_prompt ? peer.prompt_.length : 0, shares_prompt ? peer.prompt_.image() : Bytes());
}

std::unique_ptr<Cache> RecurrentCache::clone(std::uint64_t bytes) const {
  auto copy = std::make_unique<RecurrentCache>(config_, clone_inner(bytes));
  copy->copy_state(*this, length());
  copy->reply_.assign(reply_.length, reply_.image());
  copy->prompt_.assign(prompt_.length, prompt_.image());
  copy->reply_from_ = reply_from_;
  return copy;
}

std::unique_ptr<Cache> RecurrentCache::branch(int tokens) const {
  auto branch = std::make_unique<RecurrentCache>(config_, inner_->branch(tokens));
  branch->copy_state(*this, length());
  return branch;
}

void RecurrentCache::save(format::ContainerWriter& file) const {
  inner_->save(file);
  file.add(kLengthsSection, std::array<std::int32_t, 3>{reply_.length, prompt_.length, reply_from_});
  file.begin(kStateSection);
  for (const RecurrentLayerState* layer : layers_)
    layer->write_image(length(), [&](Bytes part) { file.append(part); });
  file.add(kReplySection, reply_.image());
  file.add(kPromptSection, prompt_.image());
}

bool RecurrentCache::load(const format::Container& file, int length, int sinks,
                          FunctionRef<void(Bytes)> on_consumed) {
  const auto require = [&](bool valid) {
    if (!valid) file.fail_damaged("its cache is malformed");
  };
  const auto images_in = [&](std::string_view section, int at, bool may_be_empty) {
    require(at >= 0 && at <= length);
    const Bytes images = file.unchecked(file.section(section));
    Bytes rest = images;
    for (const RecurrentLayerState* layer :
         std::span(layers_).first(may_be_empty && at == 0 ? 0 : layers_.size())) {
      require(layer->image_size(at, rest) > 0);
      rest = rest.subspan(layer->image_size(at, rest));
    }
    require(rest.empty());
    return images;
  };
  const std::span lengths = file.unchecked_array<std::int32_t>(kLengthsSection);
  require(lengths.size() == 3 && lengths[2] >= 0);
  const Bytes state = images_in(kStateSection, length, false);
  const Bytes reply = images_in(kReplySection, lengths[0], true);
  const Bytes prompt = images_in(kPromptSection, lengths[1], true);
  if (!inner_->load(file, length, sinks, on_consumed)) return false;
  const auto consumed = [&](Bytes part) {
    if (on_consumed) on_consumed(part);
  };
  read_images(length, state);
  consumed(state);
  reply_.assign(lengths[0], reply);
  consumed(reply);
  prompt_.assign(lengths[1], prompt);
  consumed(prompt);
  reply_from_ = lengths[2];
  return true;
}

}  // namespace kinglet::cache
