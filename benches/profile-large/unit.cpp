// One unit of a very large program. `build` makes the others by rewriting the digits in the compiled namespace's name.
#include <algorithm>
#include <map>
#include <vector>

using Step = unsigned long (*)(unsigned long seed, int depth);
extern "C" const Step __start_steps[], __stop_steps[];

namespace unit0000 {

template <int N> struct Item {
    unsigned long key;
    bool operator<(const Item &other) const { return key % (N + 7) < other.key % (N + 7); }
};

// Uses some of the standard library, and then calls a step of any unit, so that hardly two stacks are alike.
template <int N> unsigned long step(unsigned long seed, int depth) {
    std::vector<Item<N>> items;
    std::map<Item<N>, int> counts;
    for (int i = 0; i < 24; i++) items.push_back({seed = seed * 6364136223846793005 + 1442695040888963407});
    std::sort(items.begin(), items.end());
    for (const auto &item : items) counts[item]++;
    if (depth == 0) return counts.size();
    return __start_steps[(seed >> 32) % (__stop_steps - __start_steps)](seed, depth - 1) + counts.size();
}

// With a greater alignment there would be gaps between the units.
__attribute__((used, aligned(8), section("steps"))) Step steps[] = {step<0>, step<1>, step<2>, step<3>, step<4>, step<5>};

}  // namespace unit0000
