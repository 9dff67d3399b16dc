// The boxes that ask for a name. They open at once, outside the queue, to catch the next letter.
import {complete, names, savedNames, tidy} from "./classes.js";
import {find, findAll, make} from "./dom.js";

const MATCHES = 12;

for (const button of findAll("dialog .close")) button.onclick = () => button.closest("dialog").close();

function open(dialog, submit) {
  find("form", dialog).onsubmit = event => {
    event.preventDefault();
    dialog.close();
    submit();
  };
  dialog.showModal();
}

/** Ask for a class. A new one is not completed, since its name may begin another's. */
export function askClass(isNew, use) {
  const [dialog, box] = [find("#name"), find("#name input")];
  const choose = name => {
    dialog.close();
    if (name) use(name);
  };
  const offer = () => {
    const typed = tidy(box.value).toLowerCase();
    const matches = names().filter(name => typed && name.toLowerCase().includes(typed));
    const button = name => make("button", {type: "button", dir: "auto", onclick: () => choose(name)}, name);
    find("#matches").replaceChildren(...matches.slice(0, MATCHES).map(button));
  };
  find("h2", dialog).textContent = isNew ? "Name the new class" : "Type a class";
  box.value = "";
  box.oninput = event => {
    offer();
    if (!isNew) complete(event);
  };
  offer();
  open(dialog, () => choose(tidy(box.value)));
}

export function askRename(likely, use) {
  const [list, box] = [find("#rename select"), find("#rename input")];
  list.replaceChildren(...savedNames().map(name => make("option", {value: name}, name)));
  if (savedNames().includes(likely)) list.value = likely;
  box.value = "";
  open(find("#rename"), () => {
    const [old, wanted] = [list.value, tidy(box.value)];
    if (wanted === old) return;
    const others = savedNames().filter(name => name !== old);
    // The server takes another spelling of a class for that class.
    const bare = name => name.toLowerCase().replace(/[\s_.-]/g, "");
    const alike = name => bare(name) === bare(wanted);
    const target = others.includes(wanted) ? wanted : others.find(alike);
    if (target === undefined) return use(old, wanted);
    const [from, to] = findAll("#merge bdi");
    [from.textContent, to.textContent] = [old, target];
    open(find("#merge"), () => use(old, target));
  });
}
