// Writes a model with one of the benchmarks' shapes and random weights, for `kinglet bench`.
#include "base/error.h"
#include "bench/harness.h"
#include "bench/random_model.h"

int main(int argc, char** argv) {
  using namespace kinglet;
  return bench::run_program(argc, argv, [](std::span<char*> arguments) {
    std::string names;
    for (const std::span<const bench::Shape> shapes :
         {std::span<const bench::Shape>(bench::kShapes), {bench::kFamilyShapes}}) {
      for (const bench::Shape& shape : shapes) {
        if (arguments.size() == 2 && std::string_view(arguments[0]) == shape.name)
          return bench::write_random_model(shape, arguments[1]);
        names += fmt::format(" {}", shape.name);
      }
    }
    fail(ErrorCode::kInvalidArgument, "give a shape and a path. The shapes are:{}", names);
  });
}
