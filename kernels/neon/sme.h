// The run-time condition of the SME kernel, beyond the CPU having SME.
#pragma once

namespace kinglet::kernels {

// Whether this thread's streaming vectors have 512 bits, and no caller has left data in ZA to be saved
// lazily. Call it only on a CPU with SME.
bool can_use_matrix_unit();

}  // namespace kinglet::kernels
