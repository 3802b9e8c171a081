#include "adapter/formats/read_adapter.h"

#include "adapter/formats/adapter_file.h"
#include "adapter/formats/peft_config.h"
#include "base/error.h"
#include "format/gguf/file.h"
#include "format/hub_file.h"

namespace kinglet::adapter {

AdapterWeights read_adapter(const std::filesystem::path& path, const BaseModel& base, Reserve reserve) {
  check_path(path);
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return {base.graph, (is_mlx_folder(path) ? read_mlx_folder : read_peft_folder)(path, base, reserve)};
  if (format::gguf::is_gguf(path)) return {base.graph, read_gguf_adapter(path, base, reserve)};
  const InputFile file(path);
  if (path.filename() == kPeftConfig || path.filename() == kPeftWeights ||
      path.filename() == "adapter_model.bin" || path.filename().string().ends_with(kMlxWeights)) {
    fail(ErrorCode::kInvalidArgument,
         "{} is only one file of a PEFT or MLX adapter. Give the folder that holds it.", file.name());
  }
  format::reject_lfs_pointer(file);
  return {base.graph, read_adapter_file(file, 0, file.size(), base, reserve)};
}

}  // namespace kinglet::adapter
