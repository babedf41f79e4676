#include <cstdio>
#include <stdexcept>
#include <thread>

struct Noisy {
    int depth;
    ~Noisy() { std::printf("unwound %d\n", depth); }
};

static void descend(int depth) {
    Noisy noisy{depth};
    if (depth == 0) throw std::runtime_error("bottom");
    descend(depth - 1);
}

static void attempt() {
    try {
        descend(3);
    } catch (const std::exception &error) {
        std::puts(error.what());
    }
}

int main() {
    attempt();
    std::thread(attempt).join();
    std::fflush(stdout);
    descend(1);
}
