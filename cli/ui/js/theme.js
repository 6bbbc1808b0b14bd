// Light or dark: the system's choice, until the user makes one.

const root = document.documentElement;

export const otherTheme = () => {
  const isDark = root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  return isDark ? 'light' : 'dark';
};

export function switchTheme() {
  root.dataset.theme = localStorage.theme = otherTheme();
}

if (localStorage.theme) root.dataset.theme = localStorage.theme;
