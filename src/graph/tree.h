// Runs ops with state on a tree of rows, such as alternative draft tokens. A state has one slot for each
// position, so the op runs on one chain of the tree at a time, and each overwrites its siblings. In
// depth-first order a chain then finds exactly its ancestors, where plain decoding would have put them, so
// its results are bit-identical. The op's inputs are saved, to write the accepted path again afterwards.
#pragma once

#include "graph/pass.h"

namespace kinglet::graph {

bool has_branches(std::span<const Row> rows);

// What is saved of each row. It lies after the activations, so Pass::capacity must leave that much room.
std::size_t saved_floats_per_row(const Graph& graph, const Plan& plan);

// For a step with state, whose row-wise ops have run.
void forward_tree(const Pass& pass, const Step& step);
// `pass` has the accepted rows, and `indices` their places in the pass that forward_tree() ran.
void rewrite_path(Pass pass, const Step& step, std::span<const int> indices);

}  // namespace kinglet::graph
