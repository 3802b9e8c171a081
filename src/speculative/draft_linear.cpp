#include "speculative/draft_linear.h"

namespace kinglet::speculative {

DraftLinear::DraftLinear(const Target& target, const tensor::BatchLimits& limits)
    : target_(target), operand_(target.path, limits) {
  for (int worker = 0; worker < target.workers.count(); ++worker) memory_.emplace_back(limits);
}

std::size_t DraftLinear::bytes(const Target& target, const tensor::BatchLimits& limits) {
  return tensor::MatmulInput::bytes(limits) + target.workers.count() * tensor::TaskScratch::bytes(limits);
}

void DraftLinear::free_scratch() const {
  operand_.free();
  for (const tensor::TaskScratch& memory : memory_) memory.free();
}

void DraftLinear::run(const tensor::Matrix& matrix, const tensor::Task& task, int rows,
                      kernels::Strided<float> out, int worker) const {
  const kernels::Strided<float> tile = memory_[worker].tile(0);
  operand_.multiply(matrix, task, memory_[worker], tile);
  task.for_each_run(matrix.rows, [&](int tile_column, int first, int count) {
    for (int row = 0; row < rows; ++row)
      std::copy_n(tile.data + row * tile.stride + tile_column, count, out.data + row * out.stride + first);
  });
}

void DraftLinear::multiply(const tensor::Matrix& matrix, kernels::Strided<float> in, int rows,
                           kernels::Strided<float> out) {
  target_.work += matrix.work_for(rows);
  operand_.begin(matrix, rows);
  for (int row = 0; row < rows; ++row) operand_.set(row, in.data + row * in.stride, memory_[0]);
  tensor::Tiling tiling(operand_.prefers_spacing());
  tiling.add(matrix);
  tiling.balance(target_.threads);
  target_.workers.parallel_for(tiling.tasks(), target_.threads, [&](int index, int worker) {
    run(matrix, tiling.task(index), rows, out, worker);
  });
}

void DraftLinear::multiply_panels(const tensor::Matrix& matrix, std::span<const int> panels,
                                  float* out) const {
  target_.work += matrix.row_slice(0, static_cast<int>(panels.size()) * kernels::kPanelRows).work_for(1);
  target_.workers.parallel_for(static_cast<int>(panels.size()), target_.threads, [&](int index, int worker) {
    run(matrix, {.first_panel = panels[index], .panels = 1}, 1, {out, 0}, worker);
  });
}

}  // namespace kinglet::speculative
