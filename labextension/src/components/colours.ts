/** As many as `theme.css` has. The first ones are the easiest to tell apart, and from the states'. */
const COLOURS = 8;

export const NEUTRAL = 'var(--gpushare-neutral)';

// On the page, since the widget and the panel are separate bundles, and must agree.
const page = globalThis as { gpushareColours?: Map<string, number> };

/** A kernel keeps its colour as others come and go. A new one gets the least used. */
export function kernelColours(ids: string[]): Map<string, number> {
  const colours = (page.gpushareColours ??= new Map<string, number>());
  const uses = Array.from(
    { length: COLOURS },
    (_, colour) => ids.filter(id => colours.get(id) === colour).length,
  );
  for (const id of ids.filter(id => !colours.has(id))) {
    const fewest = Math.min(...uses);
    const colour = uses.indexOf(fewest);
    colours.set(id, colour);
    uses[colour] = fewest + 1;
  }
  return colours;
}

const userPlaces = new Map<string, number>();

/** In the order in which users are first drawn, and paler on each round, since a class has many. */
export function userColour(user: string): string {
  const place = userPlaces.get(user) ?? userPlaces.size;
  userPlaces.set(user, place);
  const paleness = 30 * (Math.floor(place / COLOURS) % 3);
  return `color-mix(in srgb, white ${paleness}%, var(--gpushare-colour-${place % COLOURS}))`;
}
