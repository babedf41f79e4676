// Makes a compiler parse much of the standard library, and optimise COPIES instances of its containers.
#include <algorithm>
#include <map>
#include <sstream>
#include <string>
#include <vector>

template <int N> struct Item {
    std::string name;
    int rank = N;
};

template <int N> std::string ranking(std::istream &words) {
    std::map<std::string, Item<N>> seen;
    for (std::string word; words >> word;) seen[word] = {word, seen[word].rank + 1};
    std::vector<Item<N>> items;
    for (auto &[name, item] : seen) items.push_back(item);
    std::sort(items.begin(), items.end(), [](auto &a, auto &b) { return a.rank > b.rank; });
    if constexpr (N > 1) return items.at(0).name + ranking<N - 1>(words);
    return items.at(0).name;
}

template std::string ranking<COPIES>(std::istream &);
