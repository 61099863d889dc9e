const FULL_WIDTH = 320;

export const barWidth = (cents, most) => Math.round((FULL_WIDTH * cents) / most);

export function dollars(cents) {
  return `$${(cents / 100).toFixed(2)}`;
}
