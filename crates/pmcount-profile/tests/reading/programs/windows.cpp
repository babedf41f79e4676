// Needs no library, so that it links for Windows anywhere.
namespace grid {
volatile int sink;

__forceinline void store(int value) {
    sink = value * 3; // stored line
}

__declspec(dllexport) __declspec(noinline) void fill(int count) {
    for (int i = 0; i < count; i++) store(i);
}
} // namespace grid

extern "C" int start() {
    grid::fill(grid::sink);
    return 0;
}
