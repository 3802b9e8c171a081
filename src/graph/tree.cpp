#include "graph/tree.h"

#include <algorithm>

namespace kinglet::graph {
namespace {

bool starts_branch(const Row& previous, const Row& row) {
  return row.states == previous.states && row.position <= previous.position;
}

// The saved floats of a row, for the steps before `end`.
std::size_t floats_before(const Graph& graph, const Plan& plan, const Step* end) {
  std::size_t floats = 0;
  for (const Step& step : std::span(plan.steps.data(), end)) {
    for (const ValueId input : step.inputs)
      floats += step.has_own_state(graph) && input != kNone ? graph.ops[input].width : 0;
  }
  return floats;
}

// Calls body(values, saved, width) for each of the step's inputs.
template <class Body>
void for_each_saved_input(const Pass& pass, const Step& step, const Body& body) {
  std::size_t offset = pass.plan.floats_per_row + floats_before(pass.graph, pass.plan, &step);
  for (const ValueId input : step.inputs) {
    if (input == kNone || !step.has_own_state(pass.graph)) continue;
    const auto width = static_cast<std::size_t>(pass.graph.ops[input].width);
    body(pass.value(input), tensor::Rows{pass.buffer + offset * pass.capacity, width}, width);
    offset += width;
  }
}

}  // namespace

bool has_branches(std::span<const Row> rows) {
  return std::ranges::adjacent_find(rows, starts_branch) != rows.end();
}

std::size_t saved_floats_per_row(const Graph& graph, const Plan& plan) {
  return floats_before(graph, plan, plan.steps.data() + plan.steps.size());
}

void forward_tree(const Pass& pass, const Step& step) {
  for_each_saved_input(pass, step, [&](tensor::Rows values, tensor::Rows saved, std::size_t width) {
    for (int row = 0; row < pass.row_count(); ++row) std::copy_n(values[row], width, saved[row]);
  });
  for (int first = 0, end = 1; first < pass.row_count(); first = end++) {
    while (end < pass.row_count() && !starts_branch(*pass.rows[end - 1], *pass.rows[end])) ++end;
    Pass chain = pass;
    chain.first_row = first;
    chain.rows = pass.rows.subspan(first, end - first);
    pass.graph.ops[step.ops[0]].type->forward(chain, step, {});
  }
}

void rewrite_path(Pass pass, const Step& step, std::span<const int> indices) {
  for_each_saved_input(pass, step, [&](tensor::Rows values, tensor::Rows saved, std::size_t width) {
    for (int row = 0; row < pass.row_count(); ++row) std::copy_n(saved[indices[row]], width, values[row]);
  });
  pass.state_only = true;
  pass.graph.ops[step.ops[0]].type->forward(pass, step, {});
}

}  // namespace kinglet::graph
