// Reads and writes the weights of a shared draft (the draft head). docs/reference/file-format.md describes
// the file.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "format/container.h"
#include "format/evaluation.h"
#include "graph/graph.h"
#include "speculative/hidden_states.h"
#include "speculative/trained/shape.h"
#include "tensor/matrix.h"

namespace kinglet::speculative {

constexpr format::FileKind kDraftFile = {5, 1, "shared draft", "Copy or train it again"};

// A view: the data is borrowed.
struct Weights {
  Shape shape;
  std::vector<tensor::Matrix> matrices;  // by Part
  const float* standardizers = nullptr;  // [each of Shape::depths, then the shared layers'][factors, offsets]
  const float* bias = nullptr;           // of the output

  Standardizer standardizer(int input) const { return Standardizer::at(standardizers, shape.hidden, input); }
};

// Refuses sizes that are out of range, or that do not fit the target model.
void check_shape(const Shape& shape, const graph::Graph& target);

void write_draft(const std::filesystem::path& path, const std::string& checkpoint, const Weights& weights,
                 const format::Evaluation* evaluation = nullptr);
// Validates the whole file.
Weights read_draft(const format::Container& file, const std::string& checkpoint, const graph::Graph& target);

}  // namespace kinglet::speculative
