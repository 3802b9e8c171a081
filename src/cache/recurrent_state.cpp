#include "cache/recurrent_state.h"

#include <cstring>

namespace kinglet::cache {
namespace {

std::size_t copy_floats_of(const graph::Layer& layer) {
  const graph::RecurrentShape& shape = layer.recurrent;
  const std::size_t blocks = std::size_t{1} * shape.heads * shape.blocks_per_head();
  return blocks * shape.block_floats() +
         kernels::round_up((layer.taps - 1) * shape.channels(), kernels::kStateColumns);
}

std::size_t row_floats_of(const graph::Layer& layer) {
  return layer.recurrent.channels() + 2 * layer.recurrent.heads;
}

}  // namespace

RecurrentLayerState::RecurrentLayerState(const graph::Layer& layer)
    : copy_floats_(copy_floats_of(layer)),
      row_floats_(row_floats_of(layer)),
      pages_(bytes(layer)),
      base_(pages_.as<float>()),
      tip_(base_ + copy_floats_) {}

std::size_t RecurrentLayerState::bytes(const graph::Layer& layer) {
  return (2 * copy_floats_of(layer) + kRingRows * row_floats_of(layer)) * sizeof(float);
}

std::size_t RecurrentLayerState::max_image_bytes(const graph::Layer& layer) {
  return sizeof(std::int32_t) + (copy_floats_of(layer) + kMaxKeptRows * row_floats_of(layer)) * sizeof(float);
}

RecurrentLayerState::Update RecurrentLayerState::begin(int position, int rows) {
  const bool keeps_rows = position + rows - committed_ <= kMaxKeptRows;
  Update update = {tip_, tip_, position, position, keeps_rows};
  if (position != tip_length_)
    update = {base_, tip_, std::exchange(base_length_, committed_), committed_, keeps_rows};
  tip_length_ = position + rows;
  kept_end_ = keeps_rows ? tip_length_ : std::min(kept_end_, position);
  return update;
}

void RecurrentLayerState::commit(int length) {
  committed_ = length;
  if (tip_length_ != length) return;
  std::swap(base_, tip_);
  base_length_ = kept_end_ = std::exchange(tip_length_, -1);
}

int RecurrentLayerState::reach(int length) const {
  if (length < base_length_) return -1;
  return tip_length_ >= 0 && tip_length_ <= length ? tip_length_ : std::min(length, kept_end_);
}

void RecurrentLayerState::truncate(int length) {
  has_unused_ = has_unused_ || std::max(tip_length_, kept_end_) > length;
  if (tip_length_ != length) tip_length_ = -1;
  kept_end_ = std::min(kept_end_, length);
  committed_ = std::min(committed_, length);
}

void RecurrentLayerState::wipe_unused() {
  if (!std::exchange(has_unused_, false)) return;
  if (tip_length_ < 0) std::fill_n(tip_, copy_floats_, 0.0F);
  for (int position = kept_end_; position < base_length_ + kRingRows; ++position)
    std::fill_n(kept_row(position), row_floats_, 0.0F);
}

void RecurrentLayerState::write_image(int length, FunctionRef<void(Bytes)> write) const {
  const std::int32_t count = length == tip_length_ ? 0 : length - base_length_;
  write(std::as_bytes(std::span(&count, 1)));
  write(std::as_bytes(std::span(length == tip_length_ ? tip_ : base_, copy_floats_)));
  for (int position = length - count; position < length; ++position)
    write(std::as_bytes(std::span(rows() + position % kRingRows * row_floats_, row_floats_)));
}

std::size_t RecurrentLayerState::image_size(int length, Bytes bytes) const {
  std::int32_t count = -1;
  if (bytes.size() >= sizeof count) std::memcpy(&count, bytes.data(), sizeof count);
  if (count < 0 || count > std::min(length, kMaxKeptRows)) return 0;
  const std::size_t size = sizeof count + (copy_floats_ + count * row_floats_) * sizeof(float);
  return size <= bytes.size() ? size : 0;
}

void RecurrentLayerState::read_image(int length, const std::byte* image) {
  pages_.release();
  has_unused_ = false;
  const auto read = [&](void* out, std::size_t size) {
    if (image != nullptr) std::memcpy(out, std::exchange(image, image + size), size);
  };
  std::int32_t count = 0;
  read(&count, sizeof count);
  read(base_, copy_floats_ * sizeof(float));
  base_length_ = length - count;
  tip_length_ = -1;
  kept_end_ = committed_ = length;
  for (int position = base_length_; position < length; ++position)
    read(kept_row(position), row_floats_ * sizeof(float));
}

}  // namespace kinglet::cache
