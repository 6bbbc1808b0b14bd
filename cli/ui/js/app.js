// Chooses the page by the address, and draws it in its frame.
//
// A page is `{name, feed, draw(view), close?}`, and is made with a function to call when it needs drawing again.

import { h, render } from './dom.js';
import './keys.js';
import { machinePage } from './machine.js';
import { overviewPage } from './overview.js';
import { banner, empty, prose, state } from './parts.js';
import { runPage } from './run.js';
import { runsPage } from './runs.js';
import { switchTheme } from './theme.js';
import { moment, sentence } from './words.js';

const ROUTES = [
  [/^#\/runs$/, runsPage],
  [/^#\/runs\/(\d+)$/, runPage],
  [/^#\/machines\/([\w.-]+)\/([\w.-]+)$/, machinePage],
  [/^/, overviewPage],
];

const [header, main] = [document.querySelector('header'), document.querySelector('main')];
let page;
let user;
let frame;

function redraw() {
  frame ??= requestAnimationFrame(draw);
}

function draw() {
  frame = undefined;
  const { view, error } = page.feed;
  user = view?.user ?? user;
  document.title = `${page.name} · Steading`;
  main.toggleAttribute('data-stale', Boolean(error || view?.stale));
  render(header, bar());
  render(main, [warning(), view ? page.draw(view) : !error && empty('Asking the controllers…')]);
}

function warning() {
  const { view, error, heard } = page.feed;
  if (error) return banner('bad', view && h('strong', `Out of date since ${moment(heard)}. `), prose(sentence(error)));
  return view?.stale && banner('warn', h('strong', 'Stale. '), 'There is no quorum, and this is what one controller last knew.');
}

function bar() {
  const { view, error, isCurrent } = page.feed;
  const standing = error ? 'disconnected' : !isCurrent ? 'connecting' : view.stale ? 'stale' : 'live';
  const inRuns = location.hash.startsWith('#/runs');
  const tab = (href, name, isHere) => h('a', { href, 'aria-current': isHere && 'page' }, name);
  return [
    h('a.brand', { href: '#/', tabindex: -1 }, h('img', { src: 'icon.svg', alt: '' }), h('span', 'Steading')),
    h('nav', tab('#/', 'Overview', !inRuns), tab('#/runs', 'Runs', inRuns)),
    h('span.standing', { role: 'status' }, state(standing)),
    user && h('span.user', user.name !== user.role && user.name, h('span.tag', user.role)),
    h('button.theme', { onclick: switchTheme, 'aria-label': 'Switch between light and dark', title: 'Light or dark (t)' }),
  ];
}

function open() {
  page?.feed.close();
  page?.close?.();
  const [pattern, makePage] = ROUTES.find(([pattern]) => pattern.test(location.hash));
  page = makePage(redraw, ...pattern.exec(location.hash).slice(1));
  main.replaceChildren();
  draw();
}

// The key is spent, and has no place in a bookmark.
history.replaceState(null, '', location.pathname + location.hash);
addEventListener('hashchange', () => {
  open();
  main.focus();
  scrollTo(0, 0);
});
open();
