// Describes elements, and brings the document into line with a description.
//
// A string only ever becomes a text node or an attribute's value. Elements that stay are kept, and with them the focus,
// the selection and the scroll position.

/** `h('a.quiet', {href}, 'text')`. An element in a list needs a `key`; one that is `foreign` has others' children. */
export function h(selector, ...rest) {
  const isProps = rest[0]?.constructor === Object && !('selector' in rest[0]);
  return { selector, props: isProps ? rest.shift() : {}, children: rest };
}

const drawn = new WeakMap();

export function render(parent, children) {
  const existing = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.key, node]));
  let position = 0;
  const nodes = [children].flat(Infinity).map((child) => {
    const key = `${child?.selector} ${child?.props?.key ?? `#${position++}`}`;
    const node = child?.selector ? element(existing.get(key), child) : text(existing.get(key), child);
    existing.delete(key);
    drawn.set(node, { key, props: child?.props });
    return node;
  });
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** What is left out still takes a place, so that its siblings keep theirs. */
function text(node, value) {
  const data = value === false ? '' : String(value ?? '');
  if (node && node.data !== data) node.data = data;
  return node ?? document.createTextNode(data);
}

function element(node, { selector, props, children }) {
  if (!node) {
    const [tag, ...classes] = selector.split('.');
    node = document.createElement(tag);
    node.classList.add(...classes);
  }
  const before = drawn.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    if (props[name] !== before[name]) set(node, name, props[name]);
  }
  if (!props.foreign) render(node, children);
  return node;
}

function set(node, name, value) {
  if (name === 'key' || name === 'foreign') return;
  // A handler that returned false would cancel its event.
  if (name.startsWith('on')) node[name] = value && ((event) => void value(event));
  else if (name === 'style') Object.assign(node.style, value);
  else if (value === false || value === undefined || value === null) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? '' : value);
}
