#include "runtime/open_draft.h"

#include "runtime/access.h"
#include "runtime/engine.h"

namespace kinglet {
namespace runtime {
namespace {

speculative::Target target_of(Engine& engine) {
  return {engine.cpu_path(), engine.weights()[engine.graph().head()].matrix, engine.runner().workers(),
          engine.info().threads, engine.runner().counters().current().draft};
}

SharedDraft open_draft(const Model& model, const InputFile& file, std::uint64_t offset,
                       std::uint64_t length) {
  const std::shared_ptr<Engine>& engine = Access::engine(model);
  std::optional<Reservation> reservation;
  if (!Pages::can_map(offset)) reservation.emplace(engine, length, file.name());  // it is about to be copied
  Pages pages(file, offset, length);
  speculative::Weights weights =
      speculative::read_draft(format::Container(pages.bytes(), file.name(), speculative::kDraftFile),
                              engine->info().checkpoint, engine->graph());
  if (!reservation) reservation.emplace(engine, length, file.name());
  return Access::draft(
      std::make_shared<OpenDraft>(OpenDraft{*std::move(reservation), std::move(pages), std::move(weights)}));
}

}  // namespace

void check_draft_options(const Engine& engine, const DraftOptions& options) {
  if (!options.shared) return;
  if (options.drafter)
    fail(ErrorCode::kInvalidArgument, "a session takes a shared draft or a Drafter, not both");
  if (Access::open(*options.shared)->reservation.engine().get() != &engine)
    fail(ErrorCode::kWrongModel,
         "the shared draft was opened for another Model. Open it again for this one.");
}

std::unique_ptr<speculative::DraftHead> make_draft_head(Engine& engine, const DraftOptions& options) {
  if (!options.shared) return nullptr;
  return std::make_unique<speculative::DraftHead>(target_of(engine), Access::open(*options.shared)->weights,
                                                  kPassRows);
}

std::uint64_t draft_head_bytes(Engine& engine, const DraftOptions& options) {
  if (!options.shared) return 0;
  const speculative::Shape& shape = Access::open(*options.shared)->weights.shape;
  return speculative::DraftHead::bytes(target_of(engine), shape, kPassRows);
}

MemoryUse draft_file_memory(const DraftOptions& options) {
  if (!options.shared) return {};
  const Pages& pages = Access::open(*options.shared)->pages;
  return pages.is_file() ? MemoryUse{.mapped = pages.bytes().size()}
                         : MemoryUse{.dirty = pages.bytes().size()};
}

}  // namespace runtime

Result<SharedDraft> SharedDraft::open(const Model& model, const std::filesystem::path& path) noexcept {
  return guarded([&] {
    const InputFile file(path);
    return runtime::open_draft(model, file, 0, file.size());
  });
}

Result<SharedDraft> SharedDraft::open(const Model& model, int descriptor, std::uint64_t offset,
                                      std::uint64_t length) noexcept {
  return guarded([&] { return runtime::open_draft(model, InputFile(descriptor), offset, length); });
}

}  // namespace kinglet
