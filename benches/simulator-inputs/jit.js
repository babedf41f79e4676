// Keeps a JIT compiler busy: closures, objects of several shapes, regular expressions, and new functions in each round.
let sum = 0;
for (let round = 0; round < Number(process.argv[2]); round++) {
  const mix = new Function('a', 'b', `return (a * ${2 * round + 3} + (b ^ ${round})) % 1000003`);
  const rows = Array.from({ length: 8000 }, (_, i) => ({ id: i, [`tag${i % 3}`]: i, name: `row-${mix(i, round)}` }));
  const groups = new Map();
  for (const row of JSON.parse(JSON.stringify(rows)).sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const key = /-(\d\d?)/.exec(row.name)[1];
    groups.set(key, mix(groups.get(key) ?? 0, row.id));
  }
  for (const value of groups.values()) for (let i = 0; i < 2000; i++) sum = mix(sum, value + i);
}
console.log(sum);
