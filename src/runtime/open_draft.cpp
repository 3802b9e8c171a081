#include "runtime/open_draft.h"

#include "base/json_value.h"
#include "runtime/access.h"
#include "runtime/engine.h"
#include "speculative/imported/imported_draft.h"
#include "speculative/trained/trained_draft.h"

namespace kinglet {
namespace runtime {
namespace {

speculative::Target target_of(Engine& engine) {
  return {engine.cpu_path(), engine.weights()[engine.graph().head()].matrix, engine.runner().workers(),
          engine.info().threads, engine.runner().counters().current().draft};
}

std::unique_ptr<speculative::DraftModel> read_draft_model(const format::Container& file,
                                                          const Engine& engine) {
  const std::string& checkpoint = engine.info().checkpoint;
  if (file.version() == speculative::kDraftFile.version)
    return std::make_unique<speculative::TrainedDraft>(
        speculative::read_draft(file, checkpoint, engine.graph()));
  format::require_checkpoint(file, parse_json(file.checked_text("description"), file.name()), checkpoint);
  file.verify({});
  models::DrafterGraph drafter =
      models::build_drafter(models::Config(file.checked_text("config"), file.name()), engine.graph());
  graph::Weights weights = read_weights(file, drafter.graph);
  return std::make_unique<speculative::ImportedDraft>(file, std::move(drafter), std::move(weights),
                                                      engine.graph(), engine.weights());
}

SharedDraft open_draft(const Model& model, const InputFile& file, std::uint64_t offset,
                       std::uint64_t length) {
  const std::shared_ptr<Engine>& engine = Access::engine(model);
  std::optional<Reservation> reservation;
  if (!Pages::can_map(offset)) reservation.emplace(engine, length, file.name());  // it is about to be copied
  Pages pages(file, offset, length);
  std::unique_ptr<speculative::DraftModel> draft =
      read_draft_model({pages.bytes(), file.name(), speculative::kImportedDraftFile}, *engine);
  if (!reservation) reservation.emplace(engine, length, file.name());
  return Access::draft(
      std::make_shared<OpenDraft>(OpenDraft{*std::move(reservation), std::move(pages), std::move(draft)}));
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
  return Access::open(*options.shared)->model->make_head(target_of(engine), kPassRows);
}

std::uint64_t draft_head_bytes(Engine& engine, const DraftOptions& options) {
  if (!options.shared) return 0;
  return Access::open(*options.shared)->model->head_bytes(target_of(engine), kPassRows);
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
