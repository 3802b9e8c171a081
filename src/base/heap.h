// Trimming of the malloc heap.
#pragma once

namespace kinglet {

// Gives freed heap memory back to the system. glibc would keep it resident, outside any budget.
void release_free_heap() noexcept;

}  // namespace kinglet
