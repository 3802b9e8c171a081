// Reads and writes Kinglet's own adapter file. docs/reference/file-format.md describes its sections.
#pragma once

#include <filesystem>

#include "adapter/formats/base_model.h"
#include "adapter/quantized.h"
#include "format/container.h"
#include "format/evaluation.h"

namespace kinglet::adapter {

constexpr format::FileKind kAdapterFile = {3, 1, "model adapter", "Copy or save it again"};

// For any container that holds an adapter, even an empty one. Reading verifies the whole file.
void write_sections(format::ContainerWriter& file, const graph::Graph& graph, const std::string& checkpoint,
                    const QuantizedTensors& quantized);
QuantizedTensors read_sections(const format::Container& container, const graph::Graph& graph,
                               const std::string& checkpoint, Reserve reserve);

void write_adapter_file(const std::filesystem::path& path, const graph::Graph& graph,
                        const std::string& checkpoint, const QuantizedTensors& quantized,
                        const format::Evaluation* evaluation = nullptr);
QuantizedTensors read_adapter_file(const InputFile& file, std::uint64_t offset, std::uint64_t length,
                                   const BaseModel& base, Reserve reserve);

}  // namespace kinglet::adapter
