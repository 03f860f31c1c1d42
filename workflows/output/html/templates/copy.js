// Browsers give the clipboard to a page from a file or over HTTPS. Elsewhere the text is selected.
for (const command of document.querySelectorAll(".command")) {
  const [text, button] = command.children;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(text);
      button.textContent = "Press Ctrl+C";
    }
    setTimeout(() => { button.textContent = "Copy" }, 2000);
  });
}
