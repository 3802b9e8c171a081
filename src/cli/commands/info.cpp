#include "base/budget.h"
#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/report.h"

namespace kinglet::cli {

int run_info(const Arguments& arguments) {
  const Model model = open_model(arguments.model);
  const ModelInfo& info = model.info();
  const MemoryUse memory = unwrap(model.estimate_memory(arguments.session));
  require_memory(limit_from(arguments.model.options.memory), memory.least,
                 arguments.model.name + " with these options");
  Report()
      .add("architecture", info.architecture)
      .add("checkpoint", info.checkpoint)
      .add("parameters", info.parameters)
      .add("layers", info.layers)
      .add("vocabulary", info.vocabulary)
      .add("trained_context", info.trained_context)
      .add("has_chat_template", info.has_chat_template)
      .add("bits", info.bits)
      .add("bytes", info.file_bytes)
      .add("memory_estimate", memory.mapped + memory.dirty)
      .add("memory_mapped", memory.mapped)
      .add("memory_dirty", memory.dirty)
      .add("memory_least", memory.least)
      .add("kernels", info.kernels)
      .add("threads", info.threads)
      .add("prompt_threads", info.prompt_threads)
      .print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
