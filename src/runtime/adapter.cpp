// The public Adapter class: loads, saves and exports LoRA and soft-prompt adapters.
#include "kinglet/adapter.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "adapter/formats/adapter_file.h"
#include "adapter/formats/peft_writer.h"
#include "adapter/formats/read_adapter.h"
#include "runtime/access.h"
#include "runtime/engine.h"
#include "runtime/open_adapter.h"

namespace kinglet {
namespace {

using runtime::Access;
using runtime::Engine;
using runtime::live;
using runtime::OpenAdapter;

Adapter open_with(const Model& model, const std::string& name,
                  FunctionRef<adapter::AdapterWeights(const adapter::BaseModel&, adapter::Reserve)> read) {
  const std::shared_ptr<Engine>& engine = Access::engine(model);
  const tensor::Matrix& head = engine->weights()[engine->graph().head()].matrix;
  const auto read_row = [&](graph::WeightId weight, int row, std::span<float> out) {
    tensor::read_row(engine->cpu_path(), engine->weights()[weight].matrix, row, out);
  };
  std::optional<runtime::Reservation> reservation;
  adapter::AdapterWeights weights =
      read({engine->graph(), engine->info().checkpoint, read_row, !head.is_float()},
           [&](std::uint64_t bytes) { reservation.emplace(engine, bytes, name); });
  return Access::adapter(
      std::make_shared<OpenAdapter>(OpenAdapter{*std::move(reservation), std::move(weights)}));
}

}  // namespace

Result<Adapter> Adapter::open(const Model& model, const std::filesystem::path& path) noexcept {
  return guarded([&] {
    return open_with(model, path.string(), [&](const adapter::BaseModel& base, adapter::Reserve reserve) {
      return adapter::read_adapter(path, base, reserve);
    });
  });
}

Result<Adapter> Adapter::open(const Model& model, int descriptor, std::uint64_t offset,
                              std::uint64_t length) noexcept {
  return guarded([&] {
    const InputFile file(descriptor);
    return open_with(model, "the adapter", [&](const adapter::BaseModel& base, adapter::Reserve reserve) {
      return adapter::AdapterWeights(base.graph,
                                     adapter::read_adapter_file(file, offset, length, base, reserve));
    });
  });
}

Result<void> Adapter::save(const std::filesystem::path& path) const noexcept {
  return guarded([&] {
    const Engine& engine = *live(open_)->reservation.engine();
    adapter::write_adapter_file(path, engine.graph(), engine.info().checkpoint, open_->weights.quantized());
  });
}

Result<void> Adapter::export_peft(const std::filesystem::path& folder) const noexcept {
  return guarded([&] {
    const Engine& engine = *live(open_)->reservation.engine();
    adapter::write_peft_folder(folder, engine.graph(), open_->weights.floats());
  });
}

}  // namespace kinglet
