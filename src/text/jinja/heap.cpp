#include "text/jinja/heap.h"

namespace kinglet::text::jinja {

void Heap::fail_out_of_steps() const {
  fail(ErrorCode::kTooLarge, "rendering takes more than {} steps", with_commas(limits_.steps));
}

void Heap::charge_bytes(std::size_t bytes) {
  charge_scan(bytes);
  bytes_ += bytes;
  if (bytes_ > limits_.bytes) {
    fail(ErrorCode::kTooLarge, "the output and other values take more than {} bytes",
         with_commas(limits_.bytes));
  }
}

Heap::DepthGuard::DepthGuard(Heap& heap) : heap_(heap) {
  heap.charge_steps();
  if (heap.depth_ == kMaxDepth) {
    fail(ErrorCode::kTooLarge, "macros or values nest more than {} levels deep", kMaxDepth);
  }
  ++heap.depth_;
}

Text Heap::text(std::string_view bytes, Origin origin) {
  TextBuilder builder(*this);
  builder.append(bytes, origin);
  return builder.text();
}

Value Heap::sequence(Kind kind, std::initializer_list<Value> items) {
  charge_bytes(sizeof(std::vector<Value>) + items.size() * sizeof(Value));
  return {kind, {.buffer = &lists_.emplace_front(items), .size = items.size()}};
}

void Heap::push(List& list, Value item) {
  const bool ends_its_buffer = list.buffer != nullptr && list.stride == 1 &&
                               static_cast<std::size_t>(list.start) + list.size == list.buffer->size();
  if (!ends_its_buffer) {
    List copy = sequence(Kind::kList).list;
    charge_bytes(list.size * sizeof(Value));
    for (const Value earlier : list) copy.buffer->push_back(earlier);
    copy.size = list.size;
    list = copy;
  }
  charge_bytes(sizeof(Value));
  list.buffer->push_back(item);
  ++list.size;
}

TextBuilder::TextBuilder(Heap& heap) : heap_(heap), buffer_(&heap.texts_.emplace_front()) {
  heap.charge_bytes(sizeof(TextBuffer));
  buffer_->growable = true;
}

void TextBuilder::append(Text piece) {
  heap_.charge_bytes(2 * piece.size);
  buffer_->bytes.append(piece.bytes());
  buffer_->origins.append(piece.origins());
}

void TextBuilder::append(std::string_view piece, Origin origin) {
  heap_.charge_bytes(2 * piece.size());
  buffer_->bytes.append(piece);
  buffer_->origins.append(piece.size(), static_cast<char>(origin));
}

Text concatenate(Heap& heap, Text left, Text right) {
  if (left.size == 0) return right;
  if (right.size == 0) return left;
  if (left.buffer->growable && left.start + left.size == left.buffer->bytes.size()) {
    TextBuilder(heap, left.buffer).append(right);
    return {left.buffer, left.start, left.size + right.size};
  }
  TextBuilder builder(heap);
  builder.append(left);
  builder.append(right);
  return builder.text();
}

}  // namespace kinglet::text::jinja
